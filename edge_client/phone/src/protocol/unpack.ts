// Reads MessagePack. @msgpack/msgpack cannot tell 2.0 from 2 and lets broken UTF-8 through, where Python refuses both.

const MAX_LENGTH = 1 << 16; // of a list or a string
const MAX_MAP_LENGTH = 64;
const MAX_DEPTH = 32;
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** A number that was sent as a float. Integers are plain numbers. */
export class Float {
  constructor(readonly value: number) {}
}

export function unpack(payload: Uint8Array): unknown {
  const view = new DataView(payload.buffer, payload.byteOffset, payload.length);
  let position = 0;

  /** Moves past `count` bytes, and returns where they start. */
  function take(count: number): number {
    if (position + count > payload.length) throw new Error("it is cut short");
    position += count;
    return position - count;
  }

  function within(limit: number, count: number): number {
    if (count > limit) throw new Error(`${count} is over the limit of ${limit}`);
    return count;
  }

  const bytes = (count: number) => payload.subarray(take(count), position);
  const bigInteger = (width: number) => bytes(width).reduce((total, byte) => (total << 8n) | BigInt(byte), 0n);
  const unsigned = (width: number) => Number(bigInteger(width));
  const signed = (width: number) => Number(BigInt.asIntN(8 * width, bigInteger(width)));
  const text = (count: number) => utf8.decode(bytes(within(MAX_LENGTH, count)));

  function next(depth: number): unknown {
    const item = () => next(within(MAX_DEPTH, depth + 1));
    const list = (count: number) => Array.from({ length: within(MAX_LENGTH, count) }, item);
    const map = (count: number) =>
      new Map(Array.from({ length: within(MAX_MAP_LENGTH, count) }, () => [item(), item()]));
    const head = payload[take(1)];
    if (head <= 0x7f) return head;
    if (head <= 0x8f) return map(head - 0x80);
    if (head <= 0x9f) return list(head - 0x90);
    if (head <= 0xbf) return text(head - 0xa0);
    if (head === 0xc0) return null;
    if (head === 0xc2 || head === 0xc3) return head === 0xc3;
    if (head >= 0xc4 && head <= 0xc6) return bytes(unsigned(1 << (head - 0xc4)));
    if (head === 0xca) return new Float(view.getFloat32(take(4)));
    if (head === 0xcb) return new Float(view.getFloat64(take(8)));
    if (head >= 0xcc && head <= 0xcf) return unsigned(1 << (head - 0xcc));
    if (head >= 0xd0 && head <= 0xd3) return signed(1 << (head - 0xd0));
    if (head >= 0xd9 && head <= 0xdb) return text(unsigned(1 << (head - 0xd9)));
    if (head === 0xdc || head === 0xdd) return list(unsigned(2 << (head - 0xdc)));
    if (head === 0xde || head === 0xdf) return map(unsigned(2 << (head - 0xde)));
    if (head >= 0xe0) return head - 0x100;
    throw new Error("no message has an extension type");
  }

  const value = next(0);
  if (position < payload.length) throw new Error("bytes follow its end");
  return value;
}
