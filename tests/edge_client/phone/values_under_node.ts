// What the page makes of each bundle and data file, printed as JSON for test_values.py to judge.

import { readFileSync } from "node:fs";
import { Model } from "../../../edge_client/phone/src/model";
import { screened } from "../../../edge_client/phone/src/screening";
import { fileTable } from "../../../edge_client/phone/src/table";

const [cases, wasmFile] = process.argv.slice(2);
globalThis.fetch = async () => new Response(readFileSync(wasmFile), { headers: { "Content-Type": "application/wasm" } });

const TRAINING = { draw: 1, steps: 5, rate: 0.1, clip: 0, proximal: 0, logit_adjustment: 0, guide: [], exact_loss: false, momentum: 0, weight_decay: 0 };
const results = [];
for (const { bundle, data } of JSON.parse(cases)) {
  const model = await Model.open(new Uint8Array(readFileSync(bundle)), "default", async () => {});
  try {
    const form = model.manifest.rows;
    const table = fileTable(new Uint8Array(readFileSync(data)), form, "phone", new Float64Array());
    const rows = screened(table.rows, form);
    const { b } = await model.train(rows, 0, TRAINING);
    results.push({ x: [...(await model.input(rows.x)).data], findings: rows.findings, b: [...b] });
  } catch (error) {
    results.push({ error: error.message });
  }
  await model.close();
}
console.log(JSON.stringify(results));
