// A device's sums for a head in closed form, as edge_client/head_sums.py has them.

import { FEWEST_STATISTICS_ROWS } from "../arithmetic";

export class HeadSums {
  private readonly classes: { rows: number; total: Float64Array; seen: Set<string> }[];
  /** The upper triangle of the sum of z z^T, row after row. */
  private readonly products: Float64Array;

  constructor(classes: number, inputs: number) {
    this.classes = Array.from({ length: classes }, () => ({
      rows: 0,
      total: new Float64Array(inputs),
      seen: new Set(),
    }));
    this.products = new Float64Array((inputs * (inputs + 1)) / 2);
  }

  /** `z` is the head's input for one row. */
  add(z: Float32Array, label: number): void {
    const own = this.classes[label];
    own.rows++;
    for (let i = 0; i < z.length; i++) own.total[i] += z[i];
    if (own.seen.size < FEWEST_STATISTICS_ROWS) own.seen.add(z.join()); // a stuck sensor repeats one row
    addProducts(this.products, Float64Array.from(z), 1);
  }

  /** As the protocol lays it out. Of a class with too few different rows, it holds only their spread. */
  vector(): Float32Array {
    const [products, inputs] = [this.products.slice(), this.classes[0].total.length];
    const totalsAt = 1 + this.classes.length;
    const vector = new Float32Array(totalsAt + this.classes.length * inputs + products.length);
    let [anyEnough, freedom] = [false, 0];
    for (const [label, { rows, total, seen }] of this.classes.entries()) {
      if (seen.size >= FEWEST_STATISTICS_ROWS) {
        anyEnough = true;
        vector[1 + label] = rows;
        vector.set(total, totalsAt + label * inputs);
      } else if (rows) {
        addProducts(products, total, -1 / rows);
        vector[0] += rows - 1;
        freedom += seen.size - 1;
      }
    }
    vector.set(products, vector.length - products.length);
    return anyEnough || freedom >= FEWEST_STATISTICS_ROWS ? vector : vector.fill(0);
  }
}

function addProducts(triangle: Float64Array, z: Float64Array, factor: number): void {
  for (let i = 0, at = 0; i < z.length; i++) {
    const scaled = factor * z[i];
    for (let j = i; j < z.length; j++) triangle[at++] += scaled * z[j];
  }
}
