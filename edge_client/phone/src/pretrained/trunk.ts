// The frozen layers below all that is trained, as edge_client/trunk/ has them. Features are kept in memory only.

import { InferenceSession, type Tensor } from "onnxruntime-web/wasm";
import { digest } from "../arithmetic";

const MOST_BYTES = 100e6;
const MOST_ROWS = 100_000;

export class Trunk {
  private readonly kept = new Map<string, Float32Array>();

  private constructor(private readonly session: InferenceSession) {}

  /** `weights` are by their names in the bundle. The engine copies them, so the caller can let them go. */
  static async open(graph: Uint8Array, weights: Record<string, Uint8Array>): Promise<Trunk> {
    const externalData = Object.entries(weights).map(([path, data]) => ({ path, data }));
    return new Trunk(await InferenceSession.create(graph, { externalData, enableCpuMemArena: false }));
  }

  /** Of one row, which is known by its content. `input` makes the graph's input of it, if it is new. */
  async features(row: Float32Array, input: (row: Float32Array) => Tensor): Promise<Float32Array> {
    const key = await digest(row);
    const known = this.kept.get(key);
    if (known) return known;
    const features = (await this.session.run({ row: input(row) })).features.data as Float32Array;
    // The oldest goes first, or live predictions would in time leave no room for a new file's rows.
    const [oldest] = this.kept.keys();
    if (this.kept.size + 1 > Math.min(MOST_ROWS, MOST_BYTES / features.byteLength)) this.kept.delete(oldest);
    this.kept.set(key, features);
    return features;
  }

  forget(): void {
    this.kept.clear();
  }

  close(): Promise<void> {
    return this.session.release();
  }
}
