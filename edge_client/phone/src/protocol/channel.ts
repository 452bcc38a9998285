// Messages of any size to and from the aggregator, as core/protocol/transfer.py has them.

import { decodeMessage, encodeMessage, type Message, PeerError } from "./messages";

export const MAX_PAYLOAD_BYTES = 300_000;
const CHUNK_BYTES = 1 << 18;
const WINDOW = 4;
const RETRY_MS = 20_000;

/** Hears of each whole message, or null if one that was offered has been withdrawn. */
type Listener = (message: Message | null) => Promise<void>;

interface Download {
  name: string;
  data: Uint8Array;
  have: number;
  asked: number;
  askedAt: number;
  done: (data: Uint8Array | null) => Promise<void>;
}

export class Channel {
  download: Download | null = null;
  largestBytes = MAX_PAYLOAD_BYTES;
  private offered = { name: "", data: new Uint8Array() as Uint8Array };
  private readonly publish: (payload: Uint8Array) => void;

  constructor(publish: (payload: Uint8Array) => void) {
    this.publish = publish;
  }

  send(payload: Uint8Array): void {
    const large = payload.length > MAX_PAYLOAD_BYTES;
    if (large && payload !== this.offered.data)
      this.offered = { name: `message-${crypto.randomUUID()}`, data: payload };
    this.publish(large ? encodeMessage("Offer", { name: this.offered.name, size: payload.length }) : payload);
  }

  async receive(payload: Uint8Array, listener: Listener): Promise<void> {
    if (payload.length > MAX_PAYLOAD_BYTES) throw new PeerError(`${payload.length} bytes is over the limit`);
    const message = decodeMessage(payload);
    if (message.kind === "Chunk") return this.collect(message);
    if (message.kind === "Fetch" && message.name.startsWith("message-")) return this.serve(message);
    if (message.kind !== "Offer") return listener(message);
    if (message.size <= MAX_PAYLOAD_BYTES || message.size > this.largestBytes) {
      throw new PeerError(`no message of this run has ${message.size} bytes`);
    }
    this.fetch(message.name, message.size, (data) => listener(data && decodeMessage(data)));
  }

  private serve({ name, offset, size }: Message<"Fetch">): void {
    if (offset < 0 || size < 1) throw new PeerError("a fetch of no bytes");
    const whole = name === this.offered.name ? this.offered.data : new Uint8Array();
    const data = whole.subarray(offset, offset + Math.min(size, CHUNK_BYTES));
    this.publish(encodeMessage("Chunk", { name, offset, data }));
  }

  /** `done` gets null if the aggregator no longer has it. */
  fetch(name: string, size: number, done: Download["done"]): void {
    if (this.download?.name === name) return;
    this.download = { name, data: new Uint8Array(size), have: 0, asked: 0, askedAt: 0, done };
    this.ask(this.download);
  }

  /** Take what was asked for as lost: at once after a reconnection, or else if it is long overdue. */
  retry(now: boolean): void {
    if (!this.download || (!now && performance.now() - this.download.askedAt < RETRY_MS)) return;
    this.download.asked = this.download.have;
    this.ask(this.download);
  }

  private async collect({ name, offset, data }: Message<"Chunk">): Promise<void> {
    const download = this.download;
    if (download?.name !== name || offset !== download.have) return;
    const gone = data.length === 0 || data.length > download.data.length - download.have;
    if (!gone) {
      download.data.set(data, offset);
      download.have += data.length;
      if (download.have < download.data.length) return this.ask(download);
    }
    this.download = null;
    await download.done(gone ? null : download.data);
  }

  private ask(download: Download): void {
    download.askedAt = performance.now();
    download.asked = Math.max(download.asked, download.have);
    while (download.asked < Math.min(download.data.length, download.have + WINDOW * CHUNK_BYTES)) {
      const size = Math.min(CHUNK_BYTES, download.data.length - download.asked);
      this.publish(encodeMessage("Fetch", { name: download.name, offset: download.asked, size }));
      download.asked += size;
    }
  }
}
