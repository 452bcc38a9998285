// What the page and its worker say to each other.

export interface Span {
  low: number;
  high: number;
  mean: number;
  std: number;
}

/** A notice of core/notices/catalogue.py about the data. */
export interface Finding {
  kind: "missing marker" | "out of range";
  numbers: number[];
}

/** The manifest's `rows`: core/rows.py says what each field means. */
export interface RowsForm {
  shape: number[];
  classes: string[];
  dtype: "float32" | "int64";
  target_shape: number[];
  mean: number[];
  std: number[];
  target_mean: number[];
  target_std: number[];
  features_last: boolean;
  tokens: number | null;
  columns: { features: string[]; label: string; window: number; stride: number; missing: string[] } | null;
  divided: "all" | "uint8" | "none";
  spans: Span[];
  target_spans: Span[];
  numbered: boolean;
  /** If the model has named inputs, a row holds each in turn, flat. */
  inputs?: unknown[];
  sound?: object | null;
  binary?: object | null;
  reconstructs?: boolean;
}

export const product = (shape: readonly number[]): number => shape.reduce((total, each) => total * each, 1);

/** Raw values, row after row; the worker scales them as the bundle says. */
export interface Rows {
  x: Float32Array;
  y: Float32Array;
  heldOut: Uint8Array;
  findings?: Finding[];
}

export interface Status {
  link: "connecting" | "connected" | "refused";
  state: "fetching" | "ready" | "declined";
  reason: string;
  round: number;
  digest: string | null;
  loss: number | null;
  accuracy: number | null;
  /** The share of the current download, from 0 to 1. */
  fetched: number;
  bytesUp: number;
  bytesDown: number;
  roundMs: number | null;
  loadMs: number | null;
  finished: boolean;
}

export type ToWorker =
  | { type: "start"; url: string; name: string; password: string; prefix: string }
  | { type: "consent"; given: boolean }
  | { type: "rows"; rows: Rows | null }
  | { type: "predict"; x: Float32Array }
  | { type: "battery"; percent: number | null }
  | { type: "wake" };

export type FromWorker =
  | { type: "model"; name: string; rows: RowsForm }
  | ({ type: "status" } & Status)
  | { type: "prediction"; output: Float32Array };
