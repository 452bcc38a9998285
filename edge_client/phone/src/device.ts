// The device's side of the protocol, by the rules at the top of edge_client/device.py.

import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";
import { get, set } from "idb-keyval";
import { bytesOf, digest, encode, replay, sizeOfB, sum } from "./arithmetic";
import type { FromWorker, Rows, Status } from "./contract";
import { Model, rowsWhere } from "./model";
import { type Obstacle, obstacle } from "./obstacle";
import { Channel, MAX_PAYLOAD_BYTES } from "./protocol/channel";
import { encodeMessage, type Message, PeerError, PHASE, type Stamp, type Training } from "./protocol/messages";

type Announcement = Message<"Announcement">;
type Invitation = Message<"Invitation">;

const SAVE_MS = 5000;
const PAUSE_EVERY_MS = 200;
const LEAST_BATTERY_PERCENT = 20;

class ConsentWithdrawn extends Error {}

const compare = (a: Stamp, b: Stamp): number =>
  a.run - b.run || a.attempt - b.attempt || a.round - b.round || a.phase - b.phase;

// With its storage full, a phone trains from memory, and fetches again after a reload.
const keep = (key: string, value: unknown): Promise<void> => set(key, value).catch(console.warn);

async function learnt(model: Model, rows: Rows, seed: number, training: Training) {
  const { b, ...figures } = await model.train(rows, seed, training);
  return { ...figures, vectors: { b: encode(b, model.parts, training.coding) } };
}

async function summed(model: Model, rows: Rows) {
  if (!model.manifest.head) throw new PeerError("the invitation asks for sums, and the model has no head to solve");
  const { sums, ...figures } = await model.sumForHead(rows, model.manifest.head);
  return { ...figures, vectors: { sums: bytesOf(sums) } };
}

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
  private pausedAt = 0;
  private readonly tell: (message: FromWorker) => void;

  constructor(publish: (payload: Uint8Array) => void, tell: (message: FromWorker) => void) {
    this.channel = new Channel(publish);
    this.tell = tell;
  }

  obstacle(): Obstacle | null {
    const { consent, rows, batteryPercent, failure } = this.owner;
    if (failure) return obstacle("page failed", failure);
    if (!this.model) return null;
    const { binary, reconstructs } = this.model.manifest.rows;
    if (binary || reconstructs) {
      const task = binary ? "multi-label or single-sigmoid" : "reconstruction";
      return obstacle("task not for phones", `This page cannot train a ${task} model. Use the Python client.`);
    }
    if (!consent) return obstacle("no consent", "Its owner has not agreed to train.");
    if (!rows || !rowsWhere(rows, 0).length) return obstacle("no rows yet", "It has no rows to train on yet.");
    if (!this.model.fits(rows)) {
      return obstacle("rows of another model", "Its rows are for another model. Choose a file, or record again.");
    }
    const percent = Math.round(batteryPercent ?? 100);
    return percent < LEAST_BATTERY_PERCENT ? obstacle("low battery", `The battery is at ${percent}%.`, percent) : null;
  }

  report(poll: Stamp | null = null): void {
    const { text = "", notice = null } = this.obstacle() ?? {};
    const state = notice ? "declined" : this.channel.download || !this.model ? "fetching" : "ready";
    Object.assign(this.status, { state, reason: text });
    const [run, round] = [this.run?.run ?? 0, this.status.round];
    const findings = this.owner.consent && this.model ? this.owner.rows?.findings : [];
    this.channel.send(
      encodeMessage("Status", { boot: this.boot, run, state, round, poll, obstacle: notice, findings }),
    );
  }

  greet(): void {
    this.newest = null; // the run may have been restored from an older copy
    const health = { version: "browser", board: "Browser", rows: this.owner.rows?.heldOut.length };
    if (this.run) this.channel.send(encodeMessage("Health", health));
    this.report();
    this.channel.retry(true);
  }

  async receive(payload: Uint8Array): Promise<void> {
    try {
      await this.channel.receive(payload, async (message) => {
        if (message === null) this.report();
        if (message?.kind === "Announcement") await this.join(message);
        if (message?.kind === "Invitation") await this.invited(message);
        if (message?.kind === "Poll") this.report(message.stamp);
      });
    } catch (error) {
      if (error instanceof ConsentWithdrawn) return this.report();
      if (!(error instanceof PeerError)) throw error;
      console.warn(`Refused a message from the aggregator: ${error.message}.`);
    }
  }

  private async join(run: Announcement): Promise<void> {
    if (JSON.stringify(run) !== JSON.stringify(this.run) || (!this.model && !this.channel.download)) {
      if (this.run) this.counted = { up: this.status.bytesUp, down: this.status.bytesDown, catchUp: 0 };
      await this.model?.close();
      [this.run, this.model, this.last, this.answer, this.channel.download] = [run, null, null, null, null];
      this.newest = null;
      Object.assign(this.status, { round: -1, digest: null, finished: false });
      this.owner.failure = "";
      const [sha256, started] = [bytesToHex(run.bundle_sha256), performance.now()];
      const open = async (bundle: Uint8Array | null | undefined): Promise<boolean> => {
        const actual = bundle && new Uint8Array(await crypto.subtle.digest("SHA-256", bundle as BufferSource));
        if (!bundle || !actual || bytesToHex(actual) !== sha256) return false;
        await this.open(await Model.open(bundle, run.layout, () => this.pause()));
        this.status.loadMs = performance.now() - started;
        return true;
      };
      if (!(await open(await get("bundle")))) {
        return this.channel.fetch(`bundle-${sha256.slice(0, 16)}`, run.bundle_bytes, async (bundle) => {
          if (await open(bundle)) await keep("bundle", bundle);
          await this.join(run);
        });
      }
    }
    this.greet();
  }

  private async open(model: Model): Promise<void> {
    const saved = await get<{ format: number; run: number; round: number; weights: Float32Array }>("model");
    const resumes = saved?.format === 1 && saved.run === this.run?.run;
    if (resumes) model.weights.set(saved.weights);
    this.model = model;
    this.channel.largestBytes = 4 * sizeOfB(model.parts) + 4 * MAX_PAYLOAD_BYTES;
    Object.assign(this.status, { round: resumes ? saved.round : 0, digest: await digest(model.weights) });
    this.tell({ type: "model", name: model.manifest.name, rows: model.manifest.rows });
  }

  /** Work can take minutes. Meanwhile the broker must get its pings, and the owner must be able to stop it. */
  private async pause(): Promise<void> {
    if (performance.now() - this.pausedAt < PAUSE_EVERY_MS) return;
    await new Promise((resume) => setTimeout(resume));
    if (!this.owner.consent) throw new ConsentWithdrawn();
    this.pausedAt = performance.now();
  }

  private async invited(invitation: Invitation): Promise<void> {
    const { stamp, digest: expected, base, entries, snapshot } = invitation;
    const [{ model, run, status }, started, target] = [this, performance.now(), stamp.round];
    if (!model || run?.run !== stamp.run) return this.report();
    if (this.newest && compare(stamp, this.newest) < 0) return;
    this.newest = stamp;
    const isLast = () => this.last && !compare(stamp, this.last[0]) && this.last[1] === bytesToHex(expected);
    if (this.answer && isLast()) return this.channel.send(this.answer);
    [this.last, this.answer] = [[stamp, bytesToHex(expected)], null];
    if (status.round < base || status.round > target) {
      if (!snapshot) return this.report();
      return this.channel.fetch(`weights-${run.run}-${base}`, model.weights.byteLength, async (weights) => {
        if (!weights) return this.report();
        bytesOf(model.weights).set(weights);
        status.round = base;
        this.counted.catchUp += weights.length;
        await (isLast() ? this.invited(invitation) : this.report());
      });
    }
    const lacking = entries.slice(status.round - base);
    const reached = status.round + lacking.length;
    status.round = -1; // an entry that is refused leaves the weights of no round
    replay(model.weights, model.parts, run.seed, lacking);
    status.round = reached;
    this.counted.catchUp += sum(lacking.map((entry) => entry.b.length));
    if (status.round < target) return lacking.length ? this.report() : undefined;
    status.digest = await digest(model.weights);
    if (status.digest !== bytesToHex(expected)) status.round = -1;
    if (status.round < 0 || (stamp.phase !== PHASE.finish && this.obstacle())) return this.report();
    if (stamp.phase === PHASE.finish || started - this.savedAt > SAVE_MS) {
      this.savedAt = started;
      await keep("model", { format: 1, run: run.run, round: status.round, weights: model.weights });
    }
    this.answer = await this.work(model, run.seed, invitation, started);
    this.channel.send(this.answer);
  }

  private async work(model: Model, seed: number, { stamp, training }: Invitation, started: number) {
    const [{ status, counted }, rows, working] = [this, this.owner.rows as Rows, performance.now()];
    // A browser gives neither CPU time nor RSS, so they go as unknown.
    const span = (ms: number) => ({ wall_us: Math.round(1000 * ms), cpu_us: null, peak_rss_kib: null });
    const usage = () => {
      const spent = {
        bytes_up: status.bytesUp - counted.up,
        bytes_down: status.bytesDown - counted.down,
        catch_up_bytes: counted.catchUp,
        catch_up: span(working - started),
        work: span(performance.now() - working),
      };
      counted.catchUp = 0;
      return spent;
    };
    status.finished = stamp.phase === PHASE.finish;
    if (status.finished)
      return encodeMessage("Proof", { stamp, usage: usage(), digest: hexToBytes(status.digest ?? "") });
    if (stamp.phase === PHASE.profile) return encodeMessage("Profile", { stamp, usage: usage(), json: "null" });
    if (stamp.phase === PHASE.evaluate) {
      const score = await model.score(rows);
      const total = (count: "correct" | "actual") => sum(score.tallies.map((tally) => tally[count]));
      status.accuracy = score.tallies.length ? total("correct") / total("actual") : null;
      return encodeMessage("Score", { stamp, usage: usage(), ...score });
    }
    if (!training || training.steps < 1) throw new PeerError("the invitation asks for nothing that we know");
    const { vectors, ...trained } = await (training.head_sums
      ? summed(model, rows)
      : learnt(model, rows, seed, training));
    Object.assign(status, { loss: trained.loss, roundMs: performance.now() - started });
    return encodeMessage("Update", { stamp, usage: usage(), ...trained, steps: training.steps, vectors });
  }
}
