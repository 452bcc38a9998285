// A from the seed, B's coding, and replay, bit for bit as docs/reference/protocol.md gives them.

import { shake128 } from "@noble/hashes/sha3.js";
import { deflateSync, inflateSync } from "fflate";
import { xxhash3 } from "hash-wasm";
import { BITS, type Coding, type Entry, fromPeer, PeerError } from "./protocol/messages";

export interface Block {
  size: number;
  s: number;
  a: "sign" | "gaussian" | "one" | "identity";
  role: "trained" | "statistics" | "frozen";
  scale: number;
  rank?: number; // absent from a bundle of format 1
}

/** A block that moves, with where it starts in the weights, in A and in B. */
export interface Part {
  block: Block;
  k: number;
  weights: number;
  a: number;
  b: number;
}

export const FEWEST_STATISTICS_ROWS = 10; // as in core/method/layout.py
const DEFLATED = 0x80;

const productsOf = (block: Block): number => block.rank || 1;
const sizeOfA = (block: Block): number => productsOf(block) * block.s;
/** The squared length of one vector of A. */
export const aSquared = (block: Block): number => (block.a === "identity" ? 1 : block.s);

export function partsOf(layout: { blocks: Block[] }): Part[] {
  const at = { weights: 0, a: 0, b: 0 };
  return layout.blocks
    .filter((block) => block.role !== "frozen") // frozen blocks come last
    .map((block) => {
      const part = { block, k: productsOf(block) * Math.ceil(block.size / block.s), ...at };
      at.weights += block.size;
      at.a += sizeOfA(block);
      at.b += part.k;
      return part;
    });
}

export const sum = (values: Iterable<number>): number => [...values].reduce((total, each) => total + each, 0);
export const sizeOfB = (parts: Part[]): number => sum(parts.map((part) => part.k));
export const trainedOf = (parts: Part[]): Part[] => parts.filter((part) => part.block.role === "trained");
export const bytesOf = (values: Float32Array): Uint8Array =>
  new Uint8Array(values.buffer, values.byteOffset, values.byteLength);

/** The standard normal's quantile, by Newton's method on the series of its integral. */
function quantile(p: number): number {
  let x = 0;
  for (let step = 0; step < 30; step++) {
    let series = 0;
    for (let n = 1, term = x; n < 200; n += 2, term *= (x * x) / n) series += term;
    x -= series + (0.5 - p) * Math.sqrt(2 * Math.PI) * Math.exp((x * x) / 2);
  }
  return x;
}

let gaussian: Float32Array | undefined;

export function expand(parts: Part[], seed: number, draw: number): Float32Array {
  const key = new TextEncoder().encode(`edgemapo/A/${seed}/${draw}`);
  const stream = shake128(key, { dkLen: sum(parts.map((part) => sizeOfA(part.block))) });
  const a = Float32Array.from(stream, (byte) => 1 - 2 * (byte & 1));
  for (const { block, a: at } of parts) {
    if (block.a === "one") a.fill(1, at, at + sizeOfA(block));
    if (block.a === "identity") {
      a.fill(0, at, at + sizeOfA(block));
      for (let i = 0; i < block.s; i++) a[at + i * (block.s + 1)] = 1;
    }
    if (block.a !== "gaussian") continue;
    gaussian ??= new Float32Array(256).map((_, i) => Math.round(quantile((i + 0.5) / 256) * 4096) / 4096);
    for (let i = at; i < at + sizeOfA(block); i++) a[i] = gaussian[stream[i]];
  }
  return a;
}

/** Where the codes and the statistics start after the first byte, and the length of it all. */
function offsets(parts: Part[], bits: number): [codes: number, statistics: number, end: number] {
  const trained = trainedOf(parts);
  const statistics = 2 * trained.length + Math.ceil((sizeOfB(trained) * bits) / 8);
  const end = bits === 32 ? 4 * sizeOfB(parts) : statistics + 4 * (sizeOfB(parts) - sizeOfB(trained));
  return [2 * trained.length, statistics, end];
}

const widen = (half: number): number => new Float32Array(Uint32Array.of(half << 16).buffer)[0];

/** At most `size` + 1 bytes, so that a stream that holds too much is noticed. */
function inflated(stream: Uint8Array, size: number): Uint8Array {
  const inflate = (bytes: Uint8Array) => inflateSync(bytes, { out: new Uint8Array(size + 1) });
  const body = fromPeer("a deflated vector", () => inflate(stream));
  try {
    inflate(stream.subarray(0, -1)); // fflate does not say where a stream ends, but it fails if that end is cut off
  } catch {
    return body;
  }
  throw new PeerError("bytes follow the end of the vector");
}

export function decode(data: Uint8Array, parts: Part[]): Float32Array {
  const bits = data[0] & ~DEFLATED;
  if (!BITS.includes(bits)) throw new PeerError("the vector names no known coding");
  const [codes, statistics, end] = offsets(parts, bits);
  const body = data[0] & DEFLATED ? inflated(data.subarray(1), end) : data.subarray(1);
  if (body.length !== end) throw new PeerError("the vector has the wrong size");
  const b = new Float32Array(sizeOfB(parts));
  const floats = bits === 32 ? body : body.subarray(statistics);
  bytesOf(b).set(floats, b.byteLength - floats.length);
  (bits === 32 ? [] : trainedOf(parts)).forEach((part, index) => {
    const step = widen(body[2 * index] | (body[2 * index + 1] << 8));
    for (let j = part.b; j < part.b + part.k; j++) {
      const at = codes + ((j * bits) >> 3);
      const code = (((body[at] << 8) | body[at + 1]) >> (16 - bits - ((j * bits) & 7))) & ((1 << bits) - 1);
      b[j] = (code - (2 ** (bits - 1) - 1)) * step;
    }
  });
  if (!b.every(Number.isFinite)) throw new PeerError("the vector holds NaN or infinity");
  return b;
}

/** `random` gives a number from 0 to 1 for each value that is rounded at random. */
export function encode(b: Float32Array, parts: Part[], coding: Coding, random = Math.random): Uint8Array {
  const { bits, coarseness, keep } = coding;
  const trained = b.subarray(0, sizeOfB(trainedOf(parts)));
  if (keep < 1) {
    const least = trained.map(Math.abs).sort()[trained.length - Math.max(1, Math.round(keep * trained.length))];
    trained.set(trained.map((value) => (Math.abs(value) < least ? 0 : value)));
  }
  const [codes, statistics, end] = offsets(parts, bits);
  const body = new Uint8Array(end);
  const top = 2 ** (bits - 1) - 1;
  if (bits === 32) body.set(bytesOf(b));
  else body.set(bytesOf(b.subarray(trained.length)), statistics);
  (bits === 32 ? [] : trainedOf(parts)).forEach((part, index) => {
    const values = b.subarray(part.b, part.b + part.k);
    const largest = values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    const coarse = coarseness * Math.sqrt(sum(values.map((v) => v * v)) / part.k);
    const wanted = Math.min(largest, Math.max(largest / top, coarse));
    const half = (new Uint32Array(Float32Array.of(wanted).buffer)[0] + 0xffff) >>> 16; // NaN stays NaN
    const step = widen(half) || 1;
    body.set([half & 0xff, half >> 8], 2 * index);
    values.forEach((value, offset) => {
      const level = Math.min(2 * top, Math.floor(value / step + top + (coarseness ? 0.5 : random())));
      const bit = (part.b + offset) * bits;
      const shifted = level << (16 - bits - (bit & 7));
      body[codes + (bit >> 3)] |= shifted >> 8;
      body[codes + (bit >> 3) + 1] |= shifted & 0xff;
    });
  });
  const deflated = coarseness || keep < 1 ? deflateSync(body) : body;
  const data = new Uint8Array(1 + Math.min(deflated.length, body.length));
  data[0] = deflated.length < body.length ? bits | DEFLATED : bits;
  data.set(data[0] & DEFLATED ? deflated : body, 1);
  return data;
}

/** The dot product of each segment of the trained weights with A. */
export function project(weights: Float32Array, parts: Part[], a: Float32Array): Float32Array {
  const dots = new Float32Array(sizeOfB(parts));
  for (const part of trainedOf(parts)) {
    const { s, size } = part.block;
    const segments = Math.ceil(size / s);
    for (let j = 0; j < part.k; j++) {
      const [start, vector] = [(j % segments) * s, part.a + Math.floor(j / segments) * s];
      for (let i = 0; i < s && start + i < size; i++)
        dots[part.b + j] += weights[part.weights + start + i] * a[vector + i];
    }
  }
  return dots;
}

export function replay(weights: Float32Array, parts: Part[], seed: number, entries: Entry[]): void {
  for (const { draw, b: coded } of entries) {
    const [a, b] = [expand(parts, seed, draw), decode(coded, parts)];
    for (const part of parts) {
      const end = part.weights + part.block.size;
      for (let j = part.b, first = part.a; j < part.b + part.k; first += part.block.s) {
        for (let at = part.weights; at < end; j++) {
          const stop = Math.min(end, at + part.block.s);
          for (let i = first; at < stop; i++, at++) weights[at] += Math.fround(b[j] * a[i]);
        }
      }
    }
  }
}

export const digest = (weights: Float32Array): Promise<string> => xxhash3(bytesOf(weights));
