// The whitened step, as edge_client/whitening.py has it.

import { type Part, trainedOf } from "./arithmetic";

const DAMPING = 0.1;
const POLYAK = 1.5;
const SHARE_OF_CHANCE = 0.45;

function mostDescent(loss: number, classes: number): number {
  if (classes < 2) return POLYAK * Math.abs(loss);
  const chance = Math.log(classes);
  return SHARE_OF_CHANCE * chance + POLYAK * Math.max(0, loss - chance);
}

/** Cholesky's L, in place of the lower triangle of a positive definite matrix (r, r) = L L^T. */
function factorise(matrix: Float64Array, rank: number): Float64Array {
  for (let row = 0; row < rank; row++) {
    for (let column = 0; column <= row; column++) {
      let rest = matrix[row * rank + column];
      for (let i = 0; i < column; i++) rest -= matrix[row * rank + i] * matrix[column * rank + i];
      matrix[row * rank + column] = column < row ? rest / matrix[column * (rank + 1)] : Math.sqrt(rest);
    }
  }
  return matrix;
}

/** Replaces `right` (r, n) by (L L^T)^-1 right. */
function solve(lower: Float64Array, right: Float64Array, rank: number): void {
  const width = right.length / rank;
  const subtract = (row: number, other: number, factor: number) => {
    for (let i = 0; i < width; i++) right[row * width + i] -= factor * right[other * width + i];
  };
  const divide = (row: number) => {
    for (let i = 0; i < width; i++) right[row * width + i] /= lower[row * (rank + 1)];
  };
  for (let row = 0; row < rank; row++) {
    for (let other = 0; other < row; other++) subtract(row, other, lower[row * rank + other]);
    divide(row);
  }
  for (let row = rank - 1; row >= 0; row--) {
    divide(row);
    for (let other = 0; other < row; other++) subtract(other, row, lower[row * rank + other]);
  }
}

/** Lasts for one round. */
export class Whitener {
  private readonly parts: Part[];
  private readonly sums: Float64Array[];
  private readonly factors: (Float64Array | undefined)[] = [];
  private readonly damping: number;
  private readonly classes: number;
  private steps = 0;

  constructor(parts: Part[], classes: number, coverage: number) {
    this.classes = classes;
    this.damping = DAMPING / coverage ** 1.5;
    this.parts = trainedOf(parts);
    this.sums = this.parts.map(({ block }) => new Float64Array((block.rank ?? 0) ** 2));
  }

  /** Takes the graph's outputs for one slice, which is `share` of a batch. */
  observe(outputs: Record<string, Float32Array>, share: number): void {
    for (const [index, total] of this.sums.entries()) {
      const moment = outputs[`moment${index}`];
      for (let i = 0; i < total.length; i++) total[i] += share * moment[i];
    }
  }

  /** Factorising is slow, and the mean soon settles, so this is done only at steps 1, 2, 4, 8 and so on. */
  private renew(index: number, rank: number): void {
    const mean = this.sums[index].map((total) => total / this.steps);
    let diagonal = 0;
    for (let i = 0; i < rank; i++) diagonal += mean[i * (rank + 1)] / rank;
    if (!(diagonal > 0 && diagonal < Infinity)) return; // the layer has had only zeros, or training has diverged
    for (let i = 0; i < rank; i++) mean[i * (rank + 1)] += this.damping * diagonal;
    this.factors[index] = factorise(mean, rank);
  }

  /** Turns the gradient of the batch last observed into the step, in place. */
  step(gradient: Float32Array, loss: number, rate: number): void {
    this.steps++;
    let descent = 0;
    for (const [index, { block, b: at, k }] of this.parts.entries()) {
      const [rank, own] = [block.rank ?? 0, gradient.subarray(at, at + k)];
      const direction = Float64Array.from(own, (value) => value * block.scale);
      if (Number.isInteger(Math.log2(this.steps))) this.renew(index, rank);
      const lower = this.factors[index];
      if (lower) solve(lower, direction, rank);
      for (let j = 0; j < k; j++) descent += own[j] * direction[j];
      own.set(direction);
    }
    const most = mostDescent(loss, this.classes);
    const factor = rate * (descent > most ? most / descent : 1);
    for (const { b: at, k } of this.parts) for (let j = at; j < at + k; j++) gradient[j] *= factor;
  }
}
