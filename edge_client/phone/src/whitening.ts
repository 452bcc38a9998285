// The whitened step, as edge_client/whitening.py has it.

import { type Part, sum, trainedOf } from "./arithmetic";

const DAMPING = 0.1;
const POLYAK = 1.5;
const SHARE_OF_CHANCE = 0.45;

function mostDescent(loss: number, classes: number): number {
  if (classes < 2) return POLYAK * Math.abs(loss);
  const chance = Math.log(classes);
  return SHARE_OF_CHANCE * chance + POLYAK * Math.max(0, loss - chance);
}

/** Replaces `right` (r, n) by matrix^-1 right. The matrix (r, r) is positive definite, so it needs no pivoting. */
function solve(matrix: Float64Array, right: Float64Array, rank: number): void {
  const width = right.length / rank;
  for (let pivot = 0; pivot < rank; pivot++) {
    for (let row = 0; row < rank; row++) {
      if (row === pivot) continue;
      const factor = matrix[row * rank + pivot] / matrix[pivot * rank + pivot];
      for (let i = pivot; i < rank; i++) matrix[row * rank + i] -= factor * matrix[pivot * rank + i];
      for (let i = 0; i < width; i++) right[row * width + i] -= factor * right[pivot * width + i];
    }
  }
  for (let i = 0; i < right.length; i++) right[i] /= matrix[Math.floor(i / width) * (rank + 1)];
}

/** Lasts for one round. */
export class Whitener {
  private readonly parts: Part[];
  private readonly sums: Float64Array[];
  private readonly moments: (Float64Array | undefined)[] = [];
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
      for (let i = 0; i < total.length; i++) total[i] += share * outputs[`moment${index}`][i];
    }
  }

  /** Turns the gradient of the batch last observed into the step, in place. */
  step(gradient: Float32Array, loss: number, rate: number): void {
    this.steps++;
    let descent = 0;
    for (const [index, { block, b: at, k }] of this.parts.entries()) {
      const [rank, total, own] = [block.rank ?? 0, this.sums[index], gradient.subarray(at, at + k)];
      const direction = Float64Array.from(own, (value) => value * block.scale);
      const onDiagonal = (i: number) => i % (rank + 1) === 0;
      const diagonal = sum(total.filter((_, i) => onDiagonal(i))) / rank;
      if (Number.isInteger(Math.log2(this.steps)) && diagonal > 0 && diagonal < Infinity) {
        const ridge = this.damping * diagonal;
        this.moments[index] = total.map((value, i) => (onDiagonal(i) ? value + ridge : value) / this.steps);
      }
      const moment = this.moments[index];
      if (moment) solve(moment.slice(), direction, rank);
      for (let j = 0; j < k; j++) descent += own[j] * direction[j];
      own.set(direction);
    }
    const most = mostDescent(loss, this.classes);
    const factor = rate * (descent > most ? most / descent : 1);
    for (const { b: at, k } of this.parts) for (let j = at; j < at + k; j++) gradient[j] *= factor;
  }
}
