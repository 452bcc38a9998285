// The page's answers to a file of test vectors, printed as JSON for test_vectors.py to judge.

import { readFileSync } from "node:fs";
import { decode, digest, encode, expand, partsOf, replay } from "../../../edge_client/phone/src/arithmetic";
import { Device } from "../../../edge_client/phone/src/device";
import { decodeMessage, encodeMessage } from "../../../edge_client/phone/src/protocol/messages";

const [vectorsFile, wasmFile] = process.argv.slice(2);
const vectors = JSON.parse(readFileSync(vectorsFile, "utf8"));
globalThis.fetch = async () => new Response(readFileSync(wasmFile), { headers: { "Content-Type": "application/wasm" } });

const bytes = (text, encoding = "hex") => Uint8Array.from(Buffer.from(text, encoding));
const hex = (array) => Buffer.from(array.buffer, array.byteOffset, array.byteLength).toString("hex");

/** A device that has joined the vectors' run is given `payload`, by `give`. */
async function reaction(payload, run = vectors.run, give = (device, message) => device.receive(message)) {
  const { announcement, bundle, x, y } = { ...vectors.run, ...run };
  const sent = [];
  const device = new Device(
    (message) => sent.push(hex(message)),
    () => {},
  );
  device.owner.consent = true;
  device.owner.rows = { x: Float32Array.from(x.flat()), y: Float32Array.from(y), heldOut: new Uint8Array(y.length) };
  await device.receive(bytes(announcement));
  const name = device.channel.download.name;
  await device.receive(encodeMessage("Chunk", { name, offset: 0, data: bytes(bundle, "base64") }));
  let refused = false;
  console.warn = () => (refused = true);
  sent.length = 0;
  await give(device, bytes(payload));
  await device.model.close();
  return { sent, refused, round: device.status.round };
}

function pretrainedRun({ rows }) {
  const run = vectors.pretrained_run;
  return { ...run, x: rows.map((row) => run.x[row]), y: rows.map((row) => run.y[row]) };
}

function decoded(each) {
  try {
    const { kind, ...fields } = decodeMessage(bytes(each.hex));
    return { kind, fields };
  } catch {
    return null;
  }
}

const answers = {
  expansions: (each) => hex(expand(partsOf(each.layout), each.seed, each.draw)),
  codings: (each) => hex(decode(bytes(each.hex), partsOf(each.layout))),
  replays(each) {
    const weights = Float32Array.from(each.weights);
    const entries = each.entries.map((entry) => ({ draw: entry.draw, b: bytes(entry.hex) }));
    replay(weights, partsOf(each.layout), each.seed, entries);
    return digest(weights);
  },
  encodings: (each) => hex(encode(Float32Array.from(each.b), partsOf(each.layout), each.coding, () => each.uniform.shift())),
  messages(each) {
    const message = decoded(each);
    return { ...message, hex: hex(encodeMessage(message.kind, message.fields)) };
  },
  other_spellings: decoded,
  trainings: (each) => reaction(each.invitation),
  whitened_trainings: (each) => reaction(each.invitation, vectors.whitened_run),
  pretrained_trainings: (each) => reaction(each.invitation, pretrainedRun(each)),
  head_sums: (each) => reaction(each.invitation, pretrainedRun(each)),
  refusals: (each) => reaction(each.hex),
  altered: (each) => decoded(each) !== null,
};

const results = {};
for (const [list, answer] of Object.entries(answers)) {
  results[list] = [];
  for (const each of vectors[list]) results[list].push(await answer(each));
}
const [summing] = vectors.head_sums;
results.withdrawn = await reaction(summing.invitation, pretrainedRun(summing), (device, message) => {
  const sum = device.model.sumForHead.bind(device.model);
  device.model.sumForHead = (...given) => {
    setTimeout(() => (device.owner.consent = false)); // it is heard only if the work lets the event loop run
    return sum(...given);
  };
  return device.receive(message);
});
await reaction(summing.invitation, pretrainedRun(summing), async (device, message) => {
  const { model, owner } = device;
  const run = model.trunk.session.run.bind(model.trunk.session);
  results.trunk_runs = 0;
  model.trunk.session.run = (inputs) => (results.trunk_runs++, run(inputs));
  await device.receive(message);
  await model.train(owner.rows, 0, decodeMessage(bytes(vectors.pretrained_trainings[0].invitation)).training);
  await model.score({ ...owner.rows, heldOut: owner.rows.heldOut.map(() => 1) });
  await model.predict(owner.rows.x.slice(0, model.manifest.rows.shape[0]));
});
const failed = new Device(
  (message) => (results.failure = hex(message)),
  () => {},
);
failed.owner.failure = "It failed: Jane Doe is not a label.";
failed.report();
results.shown_failure = failed.status.reason;
console.log(JSON.stringify(results, (_, value) => (value instanceof Uint8Array ? hex(value) : value)));
