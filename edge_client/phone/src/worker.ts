// Drives the device from MQTT, the page and the clock, one event at a time.

import mqtt, { type MqttClient } from "mqtt";
import type { FromWorker, ToWorker } from "./contract";
import { Device } from "./device";
import { encodeMessage } from "./protocol/messages";

const TICK_MS = 5000;
const HEARTBEAT_MS = 60_000;
const REFUSALS = [4, 5]; // a CONNACK's codes for a bad credential

let [client, upTopic, sentAt, heard] = [null as MqttClient | null, "", 0, false];
let newestRow: Float32Array | undefined;
let queue: Promise<unknown> = Promise.resolve();

const tell = (message: FromWorker): void => postMessage(message);

/** The size of a PUBLISH packet at QoS 0. */
function packetBytes(topic: string, payload: Uint8Array): number {
  const rest = 2 + topic.length + payload.length;
  return 1 + Math.ceil(rest.toString(2).length / 7) + rest;
}

const device = new Device((payload) => {
  if (!client?.connected) return;
  client.publish(upTopic, payload as never);
  device.status.bytesUp += packetBytes(upTopic, payload);
  sentAt = performance.now();
}, tell);

function inTurn(task: () => unknown): void {
  queue = queue
    .then(task)
    .catch((error) => {
      device.owner.failure = `It failed: ${error instanceof Error ? error.message : error}`;
      device.report();
    })
    .then(() => {
      const download = device.channel.download;
      tell({ type: "status", ...device.status, fetched: download ? download.have / download.data.length : 1 });
    });
}

function connect({ url, name, password, prefix }: Extract<ToWorker, { type: "start" }>): void {
  const link = (state: typeof device.status.link) => inTurn(() => Object.assign(device.status, { link: state }));
  upTopic = `${prefix}/up/${name}`;
  const will = { topic: upTopic, payload: encodeMessage("Departure", { boot: device.boot }) as never };
  const settings = { username: name, password, will, keepalive: 30, resubscribe: false, queueQoSZero: false };
  const own = mqtt.connect(url, { ...settings, reconnectPeriod: 1000, timerVariant: "native" });
  client = own;
  own.on("connect", () => {
    heard = false;
    own.subscribe([`${prefix}/down/${name}`, `${prefix}/all`], () => inTurn(() => device.greet()));
    link("connected");
  });
  own.on("message", (topic, payload) => {
    heard = true;
    device.status.bytesDown += packetBytes(topic, payload);
    inTurn(() => device.receive(new Uint8Array(payload)));
  });
  let refusals = 0;
  own.on("error", (error) => {
    // A broker may take a moment to hear of a new phone.
    if (!REFUSALS.includes(Number((error as { code?: number }).code))) return;
    refusals = heard ? 1 : refusals + 1;
    heard = false;
    if (refusals >= 3) link("refused");
    else setTimeout(() => own.reconnect(), 1000);
  });
  own.on("close", () => refusals < 3 && link("connecting"));
}

self.onmessage = ({ data: message }: MessageEvent<ToWorker>) => {
  // These two do not wait for their turn: long work stops without consent, and predictions must not pile up behind it.
  if (message.type === "consent") device.owner.consent = message.given;
  if (message.type === "predict") newestRow = message.x;
  inTurn(async () => {
    const before = device.obstacle()?.text;
    if (message.type === "start") connect(message);
    if (message.type === "battery") device.owner.batteryPercent = message.percent;
    if (message.type === "rows") Object.assign(device.owner, { rows: message.rows, failure: "" });
    if (message.type === "rows" && !message.rows) device.model?.trunk?.forget();
    if (message.type === "predict" && message.x === newestRow && device.model) {
      tell({ type: "prediction", output: await device.model.predict(message.x) });
    }
    if (["wake", "rows", "consent"].includes(message.type) || before !== device.obstacle()?.text) device.greet();
  });
};

setInterval(
  () =>
    inTurn(() => {
      device.channel.retry(false);
      if (performance.now() - sentAt >= (heard ? HEARTBEAT_MS : TICK_MS / 2)) device.report();
    }),
  TICK_MS,
);
