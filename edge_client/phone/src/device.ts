// The device's side of the protocol, by the rules at the top of edge_client/device.py.

import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";
import { get, set } from "idb-keyval";
import { bytesOf, digest, type Entry, encode, replay, sum } from "./arithmetic";
import { Channel, KIND, pack, unpack } from "./channel";
import type { FromWorker, Rows, Status } from "./contract";
import { Model, rowsWhere, type Training } from "./model";

type Stamp = [run: number, attempt: number, round: number, phase: number];
type Announcement = [run: number, seed: number, layout: string, sha256: Uint8Array, bundleBytes: number];
type Invitation = [Stamp, digest: Uint8Array, base: number, Entry[]?, (Training | null)?, snapshot?: boolean];

const [PROFILE, EVALUATE, FINISH] = [-1, 0, 3];
const SAVE_MS = 5000;
const LEAST_BATTERY_PERCENT = 20;

const compare = (a: Stamp, b: Stamp): number => a.map((each, index) => each - b[index]).find(Boolean) ?? 0;

// With its storage full, a phone trains from memory, and fetches again after a reload.
const keep = (key: string, value: unknown): Promise<void> => set(key, value).catch(console.warn);

export class Device {
  readonly boot = crypto.getRandomValues(new Uint32Array(1))[0];
  readonly channel: Channel;
  readonly status: Status = {
    ...{ link: "connecting", state: "fetching", reason: "", round: -1, digest: null, loss: null, accuracy: null },
    ...{ fetched: 0, bytesUp: 0, bytesDown: 0, roundMs: null, loadMs: null, finished: false },
  };
  readonly owner = { consent: false, rows: null as Rows | null, batteryPercent: null as number | null, failure: "" };
  model: Model | null = null;
  private run: Announcement | null = null;
  private newest: Stamp | null = null;
  private last: [Stamp, digest: string] | null = null;
  private answer: Uint8Array | null = null;
  private counted = { up: 0, down: 0, catchUp: 0 };
  private savedAt = 0;
  private readonly tell: (message: FromWorker) => void;

  constructor(publish: (payload: Uint8Array) => void, tell: (message: FromWorker) => void) {
    this.channel = new Channel(publish);
    this.tell = tell;
  }

  obstacle(): string {
    const { consent, rows, batteryPercent, failure } = this.owner;
    if (failure || !this.model) return failure;
    if (!consent) return "Its owner has not agreed to train.";
    if (!rows || !rowsWhere(rows, 0).length) return "It has no rows to train on yet.";
    if (!this.model.fits(rows)) return "Its rows are for another model. Choose a file, or record again.";
    return (batteryPercent ?? 100) < LEAST_BATTERY_PERCENT ? `The battery is at ${batteryPercent}%.` : "";
  }

  report(poll: Stamp | null = null): void {
    const reason = this.obstacle();
    const state = reason ? "declined" : this.channel.download || !this.model ? "fetching" : "ready";
    Object.assign(this.status, { state, reason });
    this.channel.send(pack(KIND.status, this.boot, this.run?.[0] ?? 0, state, this.status.round, poll, reason));
  }

  greet(): void {
    this.newest = null; // the run may have been restored from an older copy
    if (this.run) this.channel.send(pack(KIND.health, "browser", "Browser", this.owner.rows?.heldOut.length ?? null));
    this.report();
    this.channel.retry(true);
  }

  async receive(payload: Uint8Array): Promise<void> {
    const [kind, fields] = unpack(payload);
    const [name, amount, rest] = fields as [string, number, unknown];
    if (kind === KIND.announcement) await this.join(fields as Announcement);
    if (kind === KIND.invitation) await this.invited(fields as Invitation);
    if (kind === KIND.poll) this.report(fields[0] as Stamp);
    if (kind === KIND.fetch) this.channel.serve(name, amount, rest as number);
    if (kind === KIND.chunk) await this.channel.collect(name, amount, rest as Uint8Array);
    if (kind === KIND.offer)
      this.channel.fetch(name, amount, async (data) => (data ? this.receive(data) : this.report()));
  }

  private async join(run: Announcement): Promise<void> {
    if (run[0] !== this.run?.[0] || (!this.model && !this.channel.download)) {
      if (this.run) this.counted = { up: this.status.bytesUp, down: this.status.bytesDown, catchUp: 0 };
      await this.model?.close();
      [this.run, this.model, this.last, this.answer, this.channel.download] = [run, null, null, null, null];
      this.newest = null;
      Object.assign(this.status, { round: -1, digest: null, finished: false });
      this.owner.failure = "";
      const [sha256, started] = [bytesToHex(run[3]), performance.now()];
      const open = async (bundle: Uint8Array | null | undefined): Promise<boolean> => {
        const actual = bundle && new Uint8Array(await crypto.subtle.digest("SHA-256", bundle as BufferSource));
        if (!bundle || !actual || bytesToHex(actual) !== sha256) return false;
        await this.open(new Model(bundle, run[2]));
        this.status.loadMs = performance.now() - started;
        return true;
      };
      if (!(await open(await get("bundle")))) {
        return this.channel.fetch(`bundle-${sha256.slice(0, 16)}`, run[4], async (bundle) => {
          if (await open(bundle)) await keep("bundle", bundle);
          await this.join(run);
        });
      }
    }
    this.greet();
  }

  private async open(model: Model): Promise<void> {
    const saved = await get<{ format: number; run: number; round: number; weights: Float32Array }>("model");
    const resumes = saved?.format === 1 && saved.run === this.run?.[0];
    if (resumes) model.weights.set(saved.weights);
    await model.load();
    this.model = model;
    Object.assign(this.status, { round: resumes ? saved.round : 0, digest: await digest(model.weights) });
    this.tell({ type: "model", name: model.manifest.name, rows: model.manifest.rows });
  }

  private async invited(invitation: Invitation): Promise<void> {
    const [stamp, expected, base, entries = [], , snapshot] = invitation;
    const [{ model, run, status }, started, target] = [this, performance.now(), stamp[2]];
    if (!model || run?.[0] !== stamp[0]) return this.report();
    if (this.newest && compare(stamp, this.newest) < 0) return;
    this.newest = stamp;
    const isLast = () => this.last && !compare(stamp, this.last[0]) && this.last[1] === bytesToHex(expected);
    if (this.answer && isLast()) return this.channel.send(this.answer);
    [this.last, this.answer] = [[stamp, bytesToHex(expected)], null];
    if (status.round < base || status.round > target) {
      if (!snapshot) return this.report();
      return this.channel.fetch(`weights-${run[0]}-${base}`, model.weights.byteLength, async (weights) => {
        if (!weights) return this.report();
        bytesOf(model.weights).set(weights);
        status.round = base;
        this.counted.catchUp += weights.length;
        await (isLast() ? this.invited(invitation) : this.report());
      });
    }
    const lacking = entries.slice(status.round - base);
    replay(model.weights, model.parts, run[1], lacking);
    status.round += lacking.length;
    this.counted.catchUp += sum(lacking.map((entry) => entry[1].length));
    if (status.round < target) return lacking.length ? this.report() : undefined;
    status.digest = await digest(model.weights);
    if (status.digest !== bytesToHex(expected)) status.round = -1;
    if (status.round < 0 || (stamp[3] !== FINISH && this.obstacle())) return this.report();
    if (stamp[3] === FINISH || started - this.savedAt > SAVE_MS) {
      this.savedAt = started;
      await keep("model", { format: 1, run: run[0], round: status.round, weights: model.weights });
    }
    this.answer = await this.work(model, run[1], invitation, started);
    this.channel.send(this.answer);
  }

  private async work(model: Model, seed: number, [stamp, , , , training]: Invitation, started: number) {
    const [{ status, counted }, rows, working] = [this, this.owner.rows as Rows, performance.now()];
    // A browser gives neither CPU time nor RSS, so they go as unknown.
    const span = (from: number, to: number) => [Math.round(1000 * (to - from)), null, null];
    const answer = (kind: number, ...fields: unknown[]): Uint8Array => {
      const bytes = [status.bytesUp - counted.up, status.bytesDown - counted.down, counted.catchUp];
      counted.catchUp = 0;
      return pack(kind, stamp, [...bytes, span(started, working), span(working, performance.now())], ...fields);
    };
    status.finished = stamp[3] === FINISH;
    if (status.finished) return answer(KIND.proof, hexToBytes(status.digest ?? ""));
    if (stamp[3] === PROFILE) return answer(KIND.profile, "null");
    if (stamp[3] === EVALUATE || !training) {
      const { rows: count, loss, tallies } = await model.score(rows);
      status.accuracy = tallies.length ? sum(tallies.map((t) => t[3])) / sum(tallies.map((t) => t[1])) : null;
      return answer(KIND.score, count, loss, tallies);
    }
    const { b, rows: count, loss, lossBefore } = await model.train(rows, seed, training);
    const vectors = { b: encode(b, model.parts, training[3]) };
    Object.assign(status, { loss, roundMs: performance.now() - started });
    return answer(KIND.update, count, loss, lossBefore, training[1], vectors);
  }
}
