// A bundle's graphs on onnxruntime-web: local training, scoring and prediction, as edge_client/trainer.py has them.

import { unzipSync } from "fflate";
import { env, InferenceSession, Tensor } from "onnxruntime-web/wasm";
import { type Block, decode, expand, type Part, partsOf, project, sizeOfB, sum, trainedOf } from "./arithmetic";
import { product, type Rows, type RowsForm } from "./contract";
import type { Training } from "./protocol/messages";
import { Whitener } from "./whitening";

declare const WASM_URL: string;
env.wasm.wasmPaths = { wasm: WASM_URL };
env.wasm.numThreads = 1; // threads have run iPhones out of memory

const FEWEST_STATISTICS_ROWS = 10; // as in core/method/layout.py

interface Manifest {
  format: number;
  name: string;
  rows: RowsForm;
  batch_rows: number;
  slices: number;
  noise_size: number;
  tensors: { shape: number[] }[];
  layouts: Record<string, { blocks: Block[]; whitened?: boolean }>;
  class_shares?: number[];
}

/** What a bundle of format 1 leaves unsaid, as in core/bundle.py. */
function inferred({ name, rows }: Manifest): Partial<RowsForm> {
  const pixels = !rows.columns && [...rows.mean, ...rows.std].every((each) => each >= 0 && each <= 1);
  const numbered = ["motion", "cifar-cnn", "resnet18", "shakespeare-lstm", "transformer"].includes(name);
  return { divided: pixels ? "uint8" : "none", spans: [], target_spans: [], numbered };
}

const floats = (values: Float32Array, shape = [values.length]): Tensor => new Tensor("float32", values, shape);
const integers = (values: Float32Array, shape: number[]): Tensor =>
  new Tensor("int64", BigInt64Array.from(values, BigInt), shape);

export const rowsWhere = (rows: Rows, heldOut: number): number[] =>
  [...rows.heldOut.keys()].filter((row) => rows.heldOut[row] === heldOut);

function gathered(values: Float32Array, rows: number[], size: number): Float32Array {
  const batch = new Float32Array(rows.length * size);
  for (const [index, row] of rows.entries()) batch.set(values.subarray(row * size, (row + 1) * size), index * size);
  return batch;
}

function* batches(rows: number[], size: number): Generator<number[], never> {
  for (let at = 0; ; at = at + 2 * size > rows.length ? 0 : at + size) {
    for (let i = at; i < at + size; i++) {
      const other = i + Math.floor(Math.random() * (rows.length - i));
      [rows[i], rows[other]] = [rows[other], rows[i]];
    }
    yield rows.slice(at, at + size);
  }
}

export class Model {
  readonly manifest: Manifest;
  readonly parts: Part[];
  readonly weights: Float32Array;
  private readonly members: Record<string, Uint8Array>;
  private readonly sessions = new Map<string, InferenceSession>();
  private readonly layout: string;

  constructor(bundle: Uint8Array, layout: string) {
    const wanted = ["manifest.json", "weights.f32", `onnx/${layout}`, "onnx/inference", "onnx/predict"];
    const { "weights.f32": weights, ...members } = unzipSync(bundle, { filter: (file) => wanted.includes(file.name) });
    this.members = members;
    this.manifest = JSON.parse(new TextDecoder().decode(members["manifest.json"]));
    if (this.manifest.format > 2) throw new Error("The bundle has a newer format. Reload this page.");
    if (this.manifest.format === 1) Object.assign(this.manifest.rows, inferred(this.manifest));
    this.weights = new Float32Array(weights.slice().buffer);
    this.parts = partsOf(this.manifest.layouts[layout]);
    this.layout = layout;
  }

  async load(graph = this.layout): Promise<InferenceSession> {
    const options = { graphOptimizationLevel: "disabled", enableMemPattern: false } as const;
    const session = this.sessions.get(graph) ?? (await InferenceSession.create(this.members[`onnx/${graph}`], options));
    this.sessions.set(graph, session);
    return session;
  }

  async close(): Promise<void> {
    for (const session of this.sessions.values()) await session.release();
  }

  private async run(graph: string, inputs: Record<string, Tensor>): Promise<Record<string, Float32Array>> {
    let at = 0;
    for (const [index, { shape }] of this.manifest.tensors.entries()) {
      inputs[`w${index}`] = floats(this.weights.subarray(at, at + product(shape)), shape);
      at += product(shape);
    }
    const outputs = Object.entries(await (await this.load(graph)).run(inputs));
    return Object.fromEntries(outputs.map(([name, tensor]) => [name, tensor.data as Float32Array]));
  }

  private input(x: Float32Array): Tensor {
    const { shape, dtype, mean, std, features_last } = this.manifest.rows;
    const dims = [x.length / product(shape), ...shape];
    if (dtype === "int64") return integers(x, dims);
    const run = features_last ? 1 : product(shape.slice(1));
    const feature = (index: number) => Math.floor(index / run) % mean.length;
    return floats(mean.length ? x.map((value, i) => (value - mean[feature(i)]) / std[feature(i)] || 0) : x, dims);
  }

  /** `rows` in the graph's batches. A short one is filled with repeats, which `count` leaves out. */
  private *slices(data: Rows, rows: number[]): Generator<{ count: number; x: Tensor; y: Tensor }> {
    const { shape, classes, target_shape, target_mean: mean, target_std: std } = this.manifest.rows;
    const size = this.manifest.batch_rows / this.manifest.slices;
    for (let first = 0; first < rows.length; first += size) {
      const own = rows.slice(first, first + size);
      const filled = Array.from({ length: size }, (_, index) => own[index % own.length]);
      const raw = gathered(data.y, filled, product(target_shape));
      const y = mean.length ? raw.map((value, i) => (value - mean[i % mean.length]) / std[i % mean.length]) : raw;
      const x = this.input(gathered(data.x, filled, product(shape)));
      yield { count: own.length, x, y: (classes.length ? integers : floats)(y, [size, ...target_shape]) };
    }
  }

  private shift(data: Rows, rows: number[], strength: number): Tensor {
    const { classes, target_shape } = this.manifest.rows;
    const counts = new Float32Array(classes.length || 1).fill(1);
    if (classes.length) for (const label of gathered(data.y, rows, product(target_shape))) counts[label]++;
    const total = sum(counts);
    return floats(
      counts.map((count, label) => strength * Math.log(count / total / (this.manifest.class_shares?.[label] ?? 1))),
    );
  }

  /** The share of the classes that `rows` have. */
  private coverage(data: Rows, rows: number[]): number {
    const { classes, target_shape } = this.manifest.rows;
    return classes.length ? new Set(gathered(data.y, rows, product(target_shape))).size / classes.length : 1;
  }

  async train(data: Rows, seed: number, training: Training) {
    const { draw, steps, rate, clip, proximal, alpha, momentum, weight_decay: decay, exact_loss: exactLoss } = training;
    const [rows, b, losses] = [rowsWhere(data, 0), new Float32Array(sizeOfB(this.parts)), [] as number[]];
    const [a, velocity] = [expand(this.parts, seed, draw), new Float32Array(b.length)];
    const projected = decay ? project(this.weights, this.parts, a) : null;
    const fixed = {
      a: floats(a),
      b: floats(b),
      shift: this.shift(data, rows, training.logit_adjustment),
    };
    const guide = training.guide.length ? decode(training.guide, this.parts) : null;
    const whitener = this.manifest.layouts[this.layout].whitened
      ? new Whitener(this.parts, this.manifest.rows.classes.length, this.coverage(data, rows))
      : null;
    const drawn = batches(rows, Math.min(rows.length, this.manifest.batch_rows));
    const [trained, seen] = [sizeOfB(trainedOf(this.parts)), new Set<string>()];
    const rowSize = product(this.manifest.rows.shape);
    for (let index = 0; index < steps + Number(exactLoss); index++) {
      const [batch, step] = [drawn.next().value, new Float32Array(b.length)];
      losses.push(0);
      for (const { count, x, y } of this.slices(data, batch)) {
        const mask = floats(new Float32Array(x.dims[0]).fill(1, 0, count));
        const noise = floats(new Float32Array(this.manifest.noise_size || 1).map(Math.random));
        const { loss, gradient, ...moments } = await this.run(this.layout, { ...fixed, x, y, mask, noise });
        whitener?.observe(moments, count / batch.length);
        losses[index] += (loss[0] * count) / batch.length;
        for (let j = 0; j < b.length; j++) step[j] += (gradient[j] * count) / batch.length;
      }
      if (index === steps) break;
      for (const row of batch) {
        // Rows are told apart by content, since a stuck sensor repeats one row.
        if (trained < b.length && seen.size < FEWEST_STATISTICS_ROWS) seen.add(gathered(data.x, [row], rowSize).join());
      }
      for (const { block, b: at, k } of trainedOf(this.parts)) {
        const factor = whitener ? 1 : rate * block.scale;
        for (let j = at; j < at + k; j++) {
          step[j] = factor * (step[j] + (proximal + decay) * block.s * b[j] + decay * (projected?.[j] ?? 0));
        }
      }
      whitener?.step(step, losses[index], rate);
      let squares = 0;
      for (const { block, b: at, k } of trainedOf(this.parts)) {
        for (let j = at; j < at + k; j++) {
          step[j] = velocity[j] = momentum * velocity[j] + step[j];
          if (guide) step[j] -= alpha * (step[j] + guide[j]);
          squares += block.s * step[j] ** 2;
        }
      }
      const factor = clip ? Math.min(1, clip / Math.sqrt(squares)) : 1;
      for (let j = 0; j < b.length; j++) b[j] -= j < trained ? factor * step[j] : step[j];
    }
    if (seen.size < FEWEST_STATISTICS_ROWS) b.fill(0, trained);
    const later = losses.slice(exactLoss ? steps : steps >> 1);
    return { b, rows: rows.length, loss: sum(later) / later.length, loss_before: losses[0] };
  }

  async score(data: Rows) {
    const { classes, target_shape } = this.manifest.rows;
    const rows = rowsWhere(data, 1);
    const tallies = classes.map((_, label) => ({ label, actual: 0, predicted: 0, correct: 0 }));
    let loss = 0;
    for (const { count, x, y } of this.slices(data, rows)) {
      const { losses, output } = await this.run("inference", { x, y });
      loss += sum(losses.subarray(0, count)) / rows.length;
      for (let i = 0; output.length === y.size * classes.length && i < count * product(target_shape); i++) {
        const scores = output.subarray(i * classes.length, (i + 1) * classes.length);
        const [actual, predicted] = [Number(y.data[i]), Math.max(0, scores.indexOf(Math.max(...scores)))];
        tallies[actual].actual++;
        tallies[predicted].predicted++;
        tallies[actual].correct += Number(actual === predicted);
      }
    }
    return { rows: rows.length, loss, tallies: tallies.filter((tally) => tally.actual || tally.predicted) };
  }

  async predict(x: Float32Array): Promise<Float32Array> {
    const { target_mean: mean, target_std: std } = this.manifest.rows;
    const { output } = await this.run("predict", { x: this.input(x) });
    return mean.length ? output.map((value, i) => value * std[i % std.length] + mean[i % mean.length]) : output;
  }

  fits(data: Rows): boolean {
    const { shape, classes, target_shape } = this.manifest.rows;
    const sized = data.x.length === data.heldOut.length * product(shape);
    const known = !classes.length || data.y.every((label) => label in classes);
    return sized && known && data.y.length === data.heldOut.length * product(target_shape);
  }
}
