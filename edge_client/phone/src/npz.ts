// Reads NumPy's .npz files of numbers or text.
import { unzipSync } from "fflate";
import { product } from "./contract";

export const MAX_FILE_BYTES = 100e6;
export const TOO_LARGE = `A phone takes at most ${MAX_FILE_BYTES / 1e6} MB of data, unpacked. Give it fewer rows.`;
const EXPECTED = "Save it with numpy.savez(path, x=..., y=...), from arrays of numbers or text.";

export interface Column {
  shape: number[];
  /** NumPy's kind and size, such as f4. */
  dtype: string;
  at(index: number): number | string;
}

type Reader = (view: DataView, offset: number, little: boolean) => number;

function float16(bits: number): number {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  if (exponent === 31) return fraction ? Number.NaN : sign * Infinity;
  return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}

const READERS: Record<string, Reader> = {
  b1: (view, at) => view.getUint8(at),
  u1: (view, at) => view.getUint8(at),
  i1: (view, at) => view.getInt8(at),
  u2: (view, at, little) => view.getUint16(at, little),
  i2: (view, at, little) => view.getInt16(at, little),
  u4: (view, at, little) => view.getUint32(at, little),
  i4: (view, at, little) => view.getInt32(at, little),
  u8: (view, at, little) => Number(view.getBigUint64(at, little)),
  i8: (view, at, little) => Number(view.getBigInt64(at, little)),
  f2: (view, at, little) => float16(view.getUint16(at, little)),
  f4: (view, at, little) => view.getFloat32(at, little),
  f8: (view, at, little) => view.getFloat64(at, little),
};

/** Where the value at `index`, counted by rows, lies in an array that is stored by columns. */
function byColumns(index: number, shape: number[]): number {
  let [place, rest] = [0, index];
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    place = place * shape[axis] + (rest % shape[axis]);
    rest = Math.floor(rest / shape[axis]);
  }
  return place;
}

function readNpy(name: string, bytes: Uint8Array): Column {
  const unreadable = new Error(`Cannot read ${name} in this file. ${EXPECTED}`);
  if (bytes.length < 12) throw unreadable;
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const start = bytes[6] === 1 ? 10 + view.getUint16(8, true) : 12 + view.getUint32(8, true);
  const header = new TextDecoder().decode(bytes.subarray(0, start));
  const [, order, kind, count] = /'descr': '([<>|])(\w)(\d+)'/.exec(header) ?? [];
  const lengths = /'shape': \(([\d, ]*)\)/.exec(header);
  const [dtype, little, transposed] = [kind + count, order !== ">", header.includes("'fortran_order': True")];
  const size = Number(count) * (kind === "U" ? 4 : 1);
  const shape = (lengths?.[1].match(/\d+/g) ?? []).map(Number);
  const known = dtype in READERS || kind === "U" || kind === "S";
  if (!lengths || !known || !size || start + size * product(shape) > bytes.length) throw unreadable;

  function text(at: number): string {
    if (kind === "S") return new TextDecoder().decode(bytes.subarray(at, at + size));
    return Array.from({ length: size / 4 }, (_, i) => String.fromCodePoint(view.getUint32(at + 4 * i, little))).join(
      "",
    );
  }
  const number = READERS[dtype];
  return {
    shape,
    dtype,
    at(index) {
      const at = start + size * (transposed ? byColumns(index, shape) : index);
      return number ? number(view, at, little) : text(at).replaceAll("\0", "");
    },
  };
}

export function readNpz(bytes: Uint8Array): { x: Column; y: Column; is_test?: Column; device?: Column } {
  let [unpacked, members] = [0, {} as Record<string, Uint8Array>];
  try {
    members = unzipSync(bytes, {
      filter({ name, originalSize }) {
        if (!/^(x|y|is_test|device)\.npy$/i.test(name)) return false;
        unpacked += originalSize;
        return unpacked <= MAX_FILE_BYTES;
      },
    });
  } catch {
    throw new Error(`This is not an .npz file, and the page reads no other kind, not even CSV. ${EXPECTED}`);
  }
  if (unpacked > MAX_FILE_BYTES) throw new Error(TOO_LARGE);
  const { x, y, is_test, device } = Object.fromEntries(
    Object.entries(members).map(([name, member]) => [name.slice(0, -4).toLowerCase(), readNpy(name, member)]),
  );
  if (!x || !y) throw new Error(`This file does not hold both x and y. ${EXPECTED}`);
  return { x, y, is_test, device };
}
