// A bundle's graphs on onnxruntime-web: local training, scoring and prediction, as edge_client/trainer.py has them.

import { env, InferenceSession, Tensor } from "onnxruntime-web/wasm";
import {
  aSquared,
  decode,
  expand,
  FEWEST_STATISTICS_ROWS,
  type Part,
  partsOf,
  project,
  sizeOfB,
  sum,
  trainedOf,
} from "./arithmetic";
import { type Manifest, membersOf, readManifest, unzipped } from "./bundle";
import { product, type Rows } from "./contract";
import { HeadSums } from "./pretrained/head-sums";
import { Trunk } from "./pretrained/trunk";
import type { Training } from "./protocol/messages";
import { Whitener } from "./whitening";

declare const WASM_URL: string;
env.wasm.wasmPaths = { wasm: WASM_URL };
env.wasm.numThreads = 1; // threads have run iPhones out of memory

const MOST_SUMMED_ROWS = 10_000; // as in edge_client/trainer.py

const floats = (values: Float32Array, shape = [values.length]): Tensor => new Tensor("float32", values, shape);
const integers = (values: Float32Array, shape: number[]): Tensor =>
  new Tensor("int64", BigInt64Array.from(values, BigInt), shape);

export const rowsWhere = (rows: Rows, heldOut: number): number[] =>
  [...rows.heldOut.keys()].filter((row) => rows.heldOut[row] === heldOut);

const rowOf = (values: Float32Array, row: number, size: number) => values.subarray(row * size, (row + 1) * size);

function gathered(values: Float32Array, rows: number[], size: number): Float32Array {
  const batch = new Float32Array(rows.length * size);
  for (const [index, row] of rows.entries()) batch.set(rowOf(values, row, size), index * size);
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
  readonly parts: Part[];
  readonly weights: Float32Array;
  trunk: Trunk | null = null;
  /** The first inputs of every graph but the trunk: views of the weights, then frozen tensors. */
  private readonly tensors: Tensor[] = [];
  private readonly graphs: Record<string, Uint8Array>;
  private readonly sessions = new Map<string, InferenceSession>();

  private constructor(
    bundle: Uint8Array,
    readonly manifest: Manifest,
    private readonly layout: string,
    private readonly pause: () => Promise<void>,
  ) {
    const inputs = manifest.frozen.filter((tensor) => tensor.is_input);
    const stored = unzipped(bundle, ["weights.f32", ...inputs.flatMap(membersOf)]);
    const values = (member: string) => new Float32Array(stored[member].slice().buffer);
    this.graphs = unzipped(bundle, [`onnx/${layout}`, "onnx/inference", "onnx/predict"]);
    this.parts = partsOf(manifest.layouts[layout]);
    this.weights = values("weights.f32");
    let at = 0;
    for (const { shape } of manifest.tensors) {
      this.tensors.push(floats(this.weights.subarray(at, at + product(shape)), shape));
      at += product(shape);
    }
    for (const tensor of inputs) this.tensors.push(floats(values(membersOf(tensor)[0]), tensor.shape));
  }

  /** `pause` is awaited often while training, scoring or summing, and may throw to stop them. */
  static async open(bundle: Uint8Array, layout: string, pause: () => Promise<void>): Promise<Model> {
    const model = new Model(bundle, readManifest(bundle), layout, pause);
    await model.session(layout);
    if (model.manifest.features) {
      const read = model.manifest.frozen.filter((tensor) => tensor.in_trunk).flatMap(membersOf);
      const { "onnx/trunk": graph, ...weights } = unzipped(bundle, ["onnx/trunk", ...read]);
      model.trunk = await Trunk.open(graph, weights);
    }
    return model;
  }

  private async session(graph: string): Promise<InferenceSession> {
    const options = { graphOptimizationLevel: "disabled", enableMemPattern: false } as const;
    const session = this.sessions.get(graph) ?? (await InferenceSession.create(this.graphs[`onnx/${graph}`], options));
    this.sessions.set(graph, session);
    return session;
  }

  async close(): Promise<void> {
    for (const session of this.sessions.values()) await session.release();
    await this.trunk?.close();
  }

  private async run(graph: string, inputs: Record<string, Tensor>): Promise<Record<string, Float32Array>> {
    for (const [index, tensor] of this.tensors.entries()) inputs[`w${index}`] = tensor;
    const outputs = Object.entries(await (await this.session(graph)).run(inputs));
    return Object.fromEntries(outputs.map(([name, tensor]) => [name, tensor.data as Float32Array]));
  }

  private scaled(x: Float32Array): Tensor {
    const { shape, dtype, mean, std, features_last } = this.manifest.rows;
    const dims = [x.length / product(shape), ...shape];
    if (dtype === "int64") return integers(x, dims);
    const run = features_last ? 1 : product(shape.slice(1));
    const feature = (index: number) => Math.floor(index / run) % mean.length;
    return floats(mean.length ? x.map((value, i) => (value - mean[feature(i)]) / std[feature(i)] || 0) : x, dims);
  }

  /** The x of every graph but the trunk, from raw rows. */
  private async input(x: Float32Array, pause?: () => Promise<void>): Promise<Tensor> {
    if (!this.trunk) return this.scaled(x);
    const [size, width] = [product(this.manifest.rows.shape), this.manifest.features];
    const features = new Float32Array((x.length / size) * width);
    for (let row = 0; row < x.length / size; row++) {
      await pause?.();
      features.set(await this.trunk.features(rowOf(x, row, size), (raw) => this.scaled(raw)), row * width);
    }
    return floats(features, [x.length / size, width]);
  }

  /** `rows` in the graph's batches. A short one is filled with repeats, which `count` leaves out. */
  private async *slices(data: Rows, rows: number[]): AsyncGenerator<{ count: number; x: Tensor; y: Tensor }> {
    const { shape, classes, target_shape, target_mean: mean, target_std: std } = this.manifest.rows;
    const size = this.manifest.batch_rows / this.manifest.slices;
    for (let first = 0; first < rows.length; first += size) {
      const own = rows.slice(first, first + size);
      const filled = Array.from({ length: size }, (_, index) => own[index % own.length]);
      const raw = gathered(data.y, filled, product(target_shape));
      const y = mean.length ? raw.map((value, i) => (value - mean[i % mean.length]) / std[i % mean.length]) : raw;
      await this.pause();
      const x = await this.input(gathered(data.x, filled, product(shape)), this.pause);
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
    for (let index = 0; index < steps + Number(exactLoss); index++) {
      const [batch, step] = [drawn.next().value, new Float32Array(b.length)];
      losses.push(0);
      for await (const { count, x, y } of this.slices(data, batch)) {
        const mask = floats(new Float32Array(x.dims[0]).fill(1, 0, count));
        const noise = floats(new Float32Array(this.manifest.noise_size || 1).map(Math.random));
        const { loss, gradient, ...moments } = await this.run(this.layout, { ...fixed, x, y, mask, noise });
        whitener?.observe(moments, count / batch.length);
        losses[index] += (loss[0] * count) / batch.length;
        for (let j = 0; j < b.length; j++) step[j] += (gradient[j] * count) / batch.length;
        // Rows are told apart by content, since a stuck sensor repeats one row.
        for (let row = 0; row < count && index < steps && trained < b.length; row++) {
          if (seen.size < FEWEST_STATISTICS_ROWS)
            seen.add(rowOf(x.data as Float32Array, row, x.size / x.dims[0]).join());
        }
      }
      if (index === steps) break;
      for (const { block, b: at, k } of trainedOf(this.parts)) {
        const factor = whitener ? 1 : rate * block.scale;
        for (let j = at; j < at + k; j++) {
          step[j] = factor * (step[j] + (proximal + decay) * aSquared(block) * b[j] + decay * (projected?.[j] ?? 0));
        }
      }
      whitener?.step(step, losses[index], rate);
      let squares = 0;
      for (const { block, b: at, k } of trainedOf(this.parts)) {
        for (let j = at; j < at + k; j++) {
          step[j] = velocity[j] = momentum * velocity[j] + step[j];
          if (guide) step[j] -= alpha * (step[j] + guide[j]);
          squares += aSquared(block) * step[j] ** 2;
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
    for await (const { count, x, y } of this.slices(data, rows)) {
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

  async sumForHead(data: Rows, head: { weight: number }) {
    const [all, inputs] = [rowsWhere(data, 0), this.manifest.tensors[head.weight].shape[1]];
    const rows = all.filter((_, place) => place % Math.ceil(all.length / MOST_SUMMED_ROWS) === 0);
    const sums = new HeadSums(this.manifest.rows.classes.length, inputs);
    let loss = 0;
    for await (const { count, x, y } of this.slices(data, rows)) {
      const { losses, head_input: z } = await this.run("inference", { x, y });
      loss += sum(losses.subarray(0, count)) / rows.length;
      for (let row = 0; row < count; row++) sums.add(rowOf(z, row, inputs), Number(y.data[row]));
    }
    return { sums: sums.vector(), rows: all.length, loss, loss_before: loss };
  }

  async predict(x: Float32Array): Promise<Float32Array> {
    const { target_mean: mean, target_std: std } = this.manifest.rows;
    const { output } = await this.run("predict", { x: await this.input(x) });
    return mean.length ? output.map((value, i) => value * std[i % std.length] + mean[i % mean.length]) : output;
  }

  fits(data: Rows): boolean {
    const { shape, classes, target_shape } = this.manifest.rows;
    const sized = data.x.length === data.heldOut.length * product(shape);
    const known = !classes.length || data.y.every((label) => label in classes);
    return sized && known && data.y.length === data.heldOut.length * product(target_shape);
  }
}
