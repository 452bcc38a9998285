// Which rows of a file are held out, where it has no is_test. None may share samples with a row that is or was trained
// on. Copies and overlapping windows form a group, which is held out whole or not at all. Rows that are alone, and many
// recordings, come out as in edge_client/data/held_out; unlike there, one long recording is never cut.

export const HELD_OUT_SHARE = 0.2;
const NO_KEY = 0;
const FILTER_BITS = 22;

/** The keys of what was trained on. "by place" stands for a file from a page that held out rows by their numbers. */
export type Trained = Float64Array | "by place";

const isHeldOut = (number: number): boolean => (number * 0.6180339887498949) % 1 >= 1 - HELD_OUT_SHARE;

/** A 52-bit fingerprint of a run of values. */
function key(bits: Uint32Array, first: number, length: number): number {
  let [low, high] = [1, 2];
  for (let at = first; at < first + length; at++) {
    low = Math.imul(low ^ bits[at], 0x9e3779b1);
    high = Math.imul(high ^ bits[at], 0x85ebca6b);
    low ^= low >>> 15;
    high ^= high >>> 13;
  }
  return (low >>> 0) * 2 ** 20 + (high >>> 12);
}

/** Like `key`, but a run that hardly varies has none: many rows hold such a one by chance. */
function edgeKey(bits: Uint32Array, first: number, length: number): number {
  let changes = 0;
  for (let at = first + 1; at < first + length; at++) changes += Number(bits[at] !== bits[at - 1]);
  return 2 * changes >= length ? key(bits, first, length) : NO_KEY;
}

/** How many values at either end of a row identify it: more if the data takes few values. 0 if rows are too short. */
function edgeLength(x: Float32Array, shape: readonly number[]): number {
  const longest = Math.max(...shape) - 1;
  if (new Set(x.subarray(0, 1 << 16)).size < 256) return longest < 32 ? 0 : 32;
  return longest < 3 ? 0 : Math.min(8, longest);
}

/** Each row's group, named by its first row, and the keys of each row: its own, and those of its two edges. */
function grouped(x: Float32Array, count: number, shape: readonly number[], earlier: Set<number>) {
  const bits = new Uint32Array(x.buffer, x.byteOffset, x.length);
  const [width, edge] = [x.length / count, edgeLength(x, shape)];
  const parents = Int32Array.from({ length: count }, (_, row) => row);
  function group(row: number): number {
    let at = row;
    while (parents[at] !== at) at = parents[at] = parents[parents[at]];
    return at;
  }
  const [owners, likely, touched] = [new Map<number, number>(), new Uint8Array(1 << FILTER_BITS), new Set<number>()];
  function meet(row: number, found: number): void {
    if (earlier.has(found)) touched.add(row);
    const [one, other] = [group(row), group(owners.get(found) ?? row)];
    parents[Math.max(one, other)] = Math.min(one, other);
  }
  const keys = Array.from({ length: count }, (_, row) => {
    const ends = edge ? [row * width, (row + 1) * width - edge].map((first) => edgeKey(bits, first, edge)) : [];
    const own = [key(bits, row * width, width), ...ends].filter((each) => each !== NO_KEY);
    for (const each of own) {
      meet(row, each);
      owners.set(each, row);
    }
    return own;
  });
  for (const each of [...owners.keys(), ...earlier]) likely[each % likely.length] = 1;
  for (let row = 0; edge && row < count; row++) {
    for (let first = row * width; first + edge <= (row + 1) * width; first++) {
      const found = key(bits, first, edge);
      if (likely[found % likely.length]) meet(row, found);
    }
  }
  return { groups: parents.map((_, row) => group(row)), keys, touched };
}

function countOf<T>(items: Iterable<T>): Map<T, number> {
  const counts = new Map<T, number>();
  for (const item of items) counts.set(item, (counts.get(item) ?? 0) + 1);
  return counts;
}

/** `labels` has a class for each row, or is null. The caller keeps the returned `trained` for the next file. */
export function split(x: Float32Array, shape: readonly number[], labels: Float32Array | null, before: Trained) {
  const count = x.length / shape.reduce((size, length) => size * length, 1);
  const trained = new Set(before === "by place" ? [] : before);
  const { groups, keys, touched } = grouped(x, count, shape, trained);
  const sizes = countOf(groups);
  const [classSizes, shares] = [
    countOf(labels ?? []),
    countOf(Array.from(labels ?? [], (y, row) => `${groups[row]} ${y}`)),
  ];
  const needed = new Set<number>();
  for (const [row, group] of groups.entries()) {
    const size = sizes.get(group) ?? 0;
    const isMostOfClass =
      labels && 2 * (shares.get(`${group} ${labels[row]}`) ?? 0) > (classSizes.get(labels[row]) ?? 0);
    const wasTrained = touched.has(row) || (before === "by place" && !isHeldOut(row));
    if (wasTrained || (size > 1 && (isMostOfClass || 2 * size > count))) needed.add(group);
  }
  const numbers = new Map([...sizes.keys()].map((group, number) => [group, number]));
  const heldOut = Uint8Array.from(groups, (group) => Number(!needed.has(group) && isHeldOut(numbers.get(group) ?? 0)));
  for (const [row, own] of keys.entries()) {
    for (const each of heldOut[row] ? [] : own) trained.add(each);
  }
  return { heldOut, trained: Float64Array.from(trained) };
}
