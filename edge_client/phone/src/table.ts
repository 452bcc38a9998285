// A data file's rows, checked against the model by the rules of edge_client/data/table.py.
import { product, type Rows, type RowsForm } from "./contract";
import { split, type Trained } from "./held-out";
import { type Column, readNpz } from "./npz";
import { only } from "./screening";

const MAX_VALUES = 25e6;

const isText = (column: Column): boolean => /^[US]/.test(column.dtype);
const squeezed = (shape: readonly number[]): string => shape.filter((length) => length !== 1).join();

function checkShape(name: string, column: Column, count: number, shape: readonly number[]): void {
  if (column.shape[0] === count && squeezed(column.shape.slice(1)) === squeezed(shape)) return;
  const [found, wanted] = [column.shape.join(", "), [count, ...shape].join(", ")];
  throw new Error(`${name} has shape (${found}), and the model takes (${wanted}). Reshape it.`);
}

/** With `below`, the values are tokens. */
function numbers(name: string, column: Column, { below = 0 }): Float32Array {
  if (isText(column)) throw new Error(`${name} holds text, and the model takes numbers. Save it as float32.`);
  const values = new Float32Array(product(column.shape));
  if (values.length === 0) throw new Error(`${name} has no rows. Give it one row per example.`);
  for (let index = 0; index < values.length; index++) {
    values[index] = Number(column.at(index));
    const value = values[index];
    if (below ? Number.isInteger(value) && value >= 0 && value < below : Number.isFinite(value)) continue;
    const row = Math.floor(index / product(column.shape.slice(1)));
    const wanted = below ? `whole numbers from 0 to ${below - 1}` : "finite numbers";
    throw new Error(`Row ${row} of ${name} holds ${value}, and the model takes ${wanted}. Fix or remove such rows.`);
  }
  return values;
}

function inputs(x: Column, { dtype, tokens, divided }: RowsForm): Float32Array {
  // A float32 holds whole numbers exactly up to 2 ** 24.
  if (dtype === "int64") return numbers("x", x, { below: tokens ?? 2 ** 24 });
  const values = numbers("x", x, {});
  const isDividedAlready = () => values.every((value) => Math.abs(value) <= 1.5) && !values.every(Number.isInteger);
  if (divided === "all" ? !isDividedAlready() : divided === "uint8" && x.dtype === "u1") {
    for (let index = 0; index < values.length; index++) values[index] /= 255;
  }
  return values;
}

function targets(y: Column, { classes, target_shape, dtype, tokens, numbered, inputs }: RowsForm): Float32Array {
  const isNextToken = dtype === "int64" && !inputs?.length && (tokens ?? classes.length) === classes.length;
  const areTokens = target_shape.length || isNextToken;
  if (!classes.length || (areTokens && !isText(y))) return numbers("y", y, { below: classes.length });
  const known = new Map(classes.map((name, place) => [name.toLowerCase(), place]));
  const isNumber = (text: string) => /^\d+$/.test(text);
  const labels = Array.from({ length: product(y.shape) }, (_, index) => String(y.at(index)));
  const [byPlace, names] = [!classes.some(isNumber), classes.slice(0, 20).join(", ")];
  if (byPlace && !numbered && labels.some(isNumber) && !labels.includes("0")) {
    throw new Error(`y holds numbers with no 0, which could count from 0 or from 1. Label the rows by name: ${names}.`);
  }
  for (const [place, name] of classes.entries()) {
    known.set(name, place);
    if (byPlace) known.set(String(place), place);
  }
  return Float32Array.from(labels, (label) => {
    const place = known.get(label) ?? known.get(label.toLowerCase());
    if (place !== undefined) return place;
    throw new Error(`y holds the label ${label}, and the model's classes are ${names}. Relabel those rows.`);
  });
}

/** The rows that `device` gives to `name`, or all of them if it gives it none. */
function owned(table: Rows, device: Column, name: string): Rows {
  const count = table.heldOut.length;
  const own = Array.from({ length: count }, (_, row) => String(device.at(row)) === name);
  return own.includes(true) ? only(table, (row) => own[row]) : table;
}

/** The file's rows, and what has been trained on once they have. */
export function fileTable(bytes: Uint8Array, form: RowsForm, name: string, before: Trained) {
  const { x, y, is_test, device } = readNpz(bytes);
  const count = x.shape[0] ?? 0;
  checkShape("x", x, count, form.shape);
  checkShape("y", y, count, form.target_shape);
  if (is_test) checkShape("is_test", is_test, count, []);
  if (device) checkShape("device", device, count, []);
  if (product(x.shape) > MAX_VALUES) {
    throw new Error(`A phone takes at most ${Math.floor(MAX_VALUES / product(form.shape))} such rows. Give it fewer.`);
  }
  const [values, labels] = [inputs(x, form), targets(y, form)];
  const { heldOut, trained } = is_test
    ? { heldOut: Uint8Array.from(numbers("is_test", is_test, { below: 2 })), trained: before }
    : split(values, form.shape, form.classes.length && labels.length === count ? labels : null, before);
  const table = { x: values, y: labels, heldOut };
  return { rows: device ? owned(table, device, name) : table, trained };
}

export function joined(tables: Rows[]): Rows | null {
  if (tables.length < 2) return tables[0] ?? null;
  function column<T extends Float32Array | Uint8Array>(
    name: "x" | "y" | "heldOut",
    Kind: new (length: number) => T,
  ): T {
    const whole = new Kind(tables.reduce((length, table) => length + table[name].length, 0));
    let offset = 0;
    for (const table of tables) {
      whole.set(table[name], offset);
      offset += table[name].length;
    }
    return whole;
  }
  return { x: column("x", Float32Array), y: column("y", Float32Array), heldOut: column("heldOut", Uint8Array) };
}
