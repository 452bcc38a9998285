// Markers of missing values and wrong units, by the rules of edge_client/data/ranges.py and screening.py.
import { type Finding, product, type Rows, type RowsForm, type Span } from "./contract";

const MARKERS = new Set(
  [-32768, -9999, -999.9, -999, -200, -127, -99.9, -99, 999, 999.9, 9999, 32767, 65535, 99999].map(Math.fround),
);
const FAR_DEVIATIONS = 4.5;
const MOST_COLUMNS_NAMED = 4;
const LABEL = -1;

/** What one feature or target holds. */
class Column {
  marked = 0;
  private low: number;
  private high: number;
  private total = 0;
  private readings = 0;
  private far = 0;

  constructor(private readonly span?: Span) {
    [this.low, this.high] = [span?.low ?? Infinity, span?.high ?? -Infinity];
  }

  add(value: number): void {
    if (MARKERS.has(value)) return;
    [this.low, this.high] = [Math.min(this.low, value), Math.max(this.high, value)];
    this.total += value;
    this.readings++;
    const span = this.span;
    const outside = span?.std && (value < span.low || value > span.high);
    if (outside && Math.abs(value - span.mean) > FAR_DEVIATIONS * span.std) this.far++;
  }

  isMarker(value: number): boolean {
    if (!MARKERS.has(value) || !(this.span || this.low < this.high)) return false;
    return Math.max(this.low - value, value - this.high) > Math.abs(value) / 2;
  }

  get mean(): number {
    return this.span?.mean ?? this.total / this.readings;
  }

  get isOutOfRange(): boolean {
    return 2 * this.far > this.readings;
  }
}

/** For a bundle of 0.1.0. A std of exactly 1 was not measured, and a mean from 0 to 1 may be that of a rare flag. */
function spansByScaling(means: number[], stds: number[]): Span[] {
  if (means.every((mean, place) => mean === 0 && stds[place] === 1)) return [];
  return means.map((mean, place) => {
    const std = stds[place];
    const ends = [mean - std, mean + std, ...(mean >= 0 && mean <= 1 ? [0, 1] : [])];
    return { low: Math.min(...ends), high: Math.max(...ends), mean, std: std === 1 ? 0 : std };
  });
}

/** Markers among the inputs become the feature's mean, and rows whose target is one are left out. */
export function screened(table: Rows, form: RowsForm): Rows {
  const [findings, dropped] = [[] as Finding[], new Set<number>()];
  const declaredReal = !form.spans.length && form.columns?.missing.some((text) => text.toLowerCase() === "na");

  /** `run` neighbouring values belong to one column. */
  function survey(values: Float32Array, spans: Span[], count: number, run: number, onMarker: OnMarker): Column[] {
    const columns = Array.from({ length: count }, (_, place) => new Column(spans[place % spans.length]));
    const columnAt = (index: number) => columns[Math.floor(index / run) % count];
    for (let index = 0; index < values.length; index++) columnAt(index).add(values[index]);
    for (let index = 0; index < values.length && !declaredReal; index++) {
      if (!columnAt(index).isMarker(values[index])) continue;
      columnAt(index).marked++;
      onMarker(index, columnAt(index));
    }
    return columns;
  }

  function report(columns: Column[], number: (place: number) => number): void {
    const named = (test: (column: Column) => unknown) =>
      [...columns.keys()].filter((place) => test(columns[place])).slice(0, MOST_COLUMNS_NAMED);
    for (const place of named((column) => column.marked)) {
      findings.push({ kind: "missing marker", numbers: [number(place), columns[place].marked] });
    }
    for (const place of named((column) => column.isOutOfRange)) {
      findings.push({ kind: "out of range", numbers: [number(place)] });
    }
  }

  const { shape, target_shape, features_last } = form;
  if (form.dtype !== "int64" && !form.inputs?.length && !form.sound) {
    const spans = form.spans.length ? form.spans : spansByScaling(form.mean, form.std);
    const count = form.columns?.features.length ?? shape[features_last ? shape.length - 1 : 0];
    const columns = survey(table.x, spans, count, features_last ? 1 : product(shape.slice(1)), (index, column) => {
      table.x[index] = form.mean.length ? Number.NaN : column.mean;
    });
    report(columns, (place) => place);
  }
  if (!form.classes.length && (form.target_mean.length || form.columns)) {
    const spans = form.target_spans.length ? form.target_spans : spansByScaling(form.target_mean, form.target_std);
    const drop = (index: number) => dropped.add(Math.floor(index / product(target_shape)));
    report(survey(table.y, spans, target_shape.at(-1) ?? 1, 1, drop), () => LABEL);
  }
  return { ...(dropped.size ? only(table, (row) => !dropped.has(row)) : table), findings };
}

type OnMarker = (index: number, column: Column) => void;

export function only({ x, y, heldOut }: Rows, isKept: (row: number) => boolean): Rows {
  const among = (length: number) => (_: number, index: number) => isKept(Math.floor(index / (length / heldOut.length)));
  return {
    x: x.filter(among(x.length)),
    y: y.filter(among(y.length)),
    heldOut: heldOut.filter((_, row) => isKept(row)),
  };
}
