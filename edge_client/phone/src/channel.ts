// Messages of any size to and from the aggregator, as core/transfer.py has them.

import { decode, encode } from "@msgpack/msgpack";

export const KIND = {
  announcement: 0,
  invitation: 1,
  poll: 2,
  status: 3,
  departure: 4,
  update: 5,
  score: 6,
  proof: 7,
  offer: 8,
  fetch: 9,
  chunk: 10,
  health: 11,
  profile: 12,
} as const;

const PROTOCOL = 1;
const MAX_PAYLOAD_BYTES = 300_000;
const CHUNK_BYTES = 1 << 18;
const WINDOW = 4;
const RETRY_MS = 20_000;

export const pack = (kind: number, ...fields: unknown[]): Uint8Array =>
  encode([PROTOCOL, kind, ...fields], { forceFloat32: true });

export function unpack(payload: Uint8Array): [kind: number, fields: unknown[]] {
  const [protocol, kind, ...fields] = decode(payload) as [number, number, ...unknown[]];
  if (protocol !== PROTOCOL) throw new Error("The aggregator speaks another protocol. Reload this page.");
  return [kind, fields];
}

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
  private offered = { name: "", data: new Uint8Array() as Uint8Array };
  private readonly publish: (payload: Uint8Array) => void;

  constructor(publish: (payload: Uint8Array) => void) {
    this.publish = publish;
  }

  send(payload: Uint8Array): void {
    const large = payload.length > MAX_PAYLOAD_BYTES;
    if (large && payload !== this.offered.data)
      this.offered = { name: `message-${crypto.randomUUID()}`, data: payload };
    this.publish(large ? pack(KIND.offer, this.offered.name, payload.length) : payload);
  }

  serve(name: string, offset: number, size: number): void {
    const data = name === this.offered.name ? this.offered.data : new Uint8Array();
    this.publish(pack(KIND.chunk, name, offset, data.subarray(offset, offset + Math.min(size, CHUNK_BYTES))));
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

  async collect(name: string, offset: number, data: Uint8Array): Promise<void> {
    const download = this.download;
    if (download?.name !== name || offset !== download.have) return;
    download.data.set(data, offset);
    download.have += data.length;
    if (data.length && download.have < download.data.length) return this.ask(download);
    this.download = null;
    await download.done(data.length ? download.data : null);
  }

  private ask(download: Download): void {
    download.askedAt = performance.now();
    download.asked = Math.max(download.asked, download.have);
    while (download.asked < Math.min(download.data.length, download.have + WINDOW * CHUNK_BYTES)) {
      const size = Math.min(CHUNK_BYTES, download.data.length - download.asked);
      this.publish(pack(KIND.fetch, download.name, download.asked, size));
      download.asked += size;
    }
  }
}
