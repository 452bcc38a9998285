// Reads a bundle, as core/bundle.py does. core/manifest.py says what each field means.

import { unzipSync } from "fflate";
import type { Block } from "./arithmetic";
import type { RowsForm } from "./contract";

interface Frozen {
  name: string;
  shape: number[];
  is_input: boolean;
  in_trunk: boolean;
  int8: boolean;
}

/** Other fields are ignored. */
export interface Manifest {
  format: number;
  name: string;
  rows: RowsForm;
  batch_rows: number;
  slices: number;
  noise_size: number;
  tensors: { shape: number[] }[];
  layouts: Record<string, { blocks: Block[]; whitened?: boolean }>;
  class_shares?: number[];
  frozen: Frozen[];
  features: number;
  head: { weight: number } | null;
}

export const membersOf = ({ name, int8 }: Frozen): string[] =>
  (int8 ? ["codes", "row-scales", "column-scales"] : ["frozen"]).map((folder) => `${folder}/${name}`);

/** The other members are not inflated. */
export const unzipped = (bundle: Uint8Array, names: string[]): Record<string, Uint8Array> =>
  unzipSync(bundle, { filter: (file) => names.includes(file.name) });

/** What a bundle of format 1 leaves unsaid. */
function inferred({ name, rows }: Manifest): Partial<RowsForm> {
  const pixels = !rows.columns && [...rows.mean, ...rows.std].every((each) => each >= 0 && each <= 1);
  const numbered = ["motion", "cifar-cnn", "resnet18", "shakespeare-lstm", "transformer"].includes(name);
  return { divided: pixels ? "uint8" : "none", spans: [], target_spans: [], numbered };
}

export function readManifest(bundle: Uint8Array): Manifest {
  const text = new TextDecoder().decode(unzipped(bundle, ["manifest.json"])["manifest.json"]);
  const manifest: Manifest = { frozen: [], features: 0, head: null, ...JSON.parse(text) };
  if (manifest.format > 2) throw new Error("The bundle has a newer format. Reload this page.");
  if (manifest.format === 1) Object.assign(manifest.rows, inferred(manifest));
  return manifest;
}
