// The phone's motion as 50 Hz samples (acceleration in g, then rotation in rad/s), and windows of them as rows.
import type { Rows, RowsForm } from "./contract";
import { HELD_OUT_SHARE } from "./held-out";

export const RATE_HZ = 50;
const CHANNELS = 6;
const GAP_MS = 250;
// Safari on iOS gives acceleration with the opposite sign to the standard's.
const ONE_G = /iPhone|iPad|Macintosh/.test(navigator.userAgent) ? -9.80665 : 9.80665;

export type Sample = number[];

/** A stretch of one activity, with no gap in it. */
export interface Recording {
  label: string;
  samples: Sample[];
}

/** The samples in one row, or 0 if the model does not classify windows of six channels. */
export function windowLength({ shape, classes, dtype, target_shape, features_last }: RowsForm): number {
  const [channels, length] = features_last ? [shape[1], shape[0]] : shape;
  const fits = shape.length === 2 && channels === CHANNELS && dtype === "float32";
  return fits && classes.length && !target_shape.length ? length : 0;
}

export function asRow(samples: Sample[], form: RowsForm): Float32Array {
  if (form.features_last) return Float32Array.from(samples.flat());
  const length = samples.length;
  return Float32Array.from({ length: length * CHANNELS }, (_, i) => samples[i % length][Math.floor(i / length)]);
}

/** Windows overlap by half. The end of a long enough recording is held out, and no window crosses into it. */
export function motionTable({ label, samples }: Recording, form: RowsForm): Rows | null {
  const [length, place] = [windowLength(form), form.classes.indexOf(label)];
  if (!length || place < 0 || samples.length < length) return null;
  const tail = samples.length < 3 * length ? 0 : Math.max(length, Math.round(samples.length * HELD_OUT_SHARE));
  const border = samples.length - tail;
  const starts: number[] = [];
  for (const [from, to] of [
    [0, border],
    [border, samples.length],
  ]) {
    for (let start = from; start + length <= to; start += Math.ceil(length / 2)) starts.push(start);
  }
  const x = new Float32Array(starts.length * length * CHANNELS);
  for (const [row, start] of starts.entries()) {
    x.set(asRow(samples.slice(start, start + length), form), row * length * CHANNELS);
  }
  const heldOut = Uint8Array.from(starts, (start) => Number(start >= border));
  return { x, y: new Float32Array(starts.length).fill(place), heldOut };
}

function reading({ accelerationIncludingGravity: a, rotationRate: r }: DeviceMotionEvent): Sample | null {
  const values = [a?.x, a?.y, a?.z, r?.alpha, r?.beta, r?.gamma];
  if (!values.every((value) => Number.isFinite(value))) return null;
  return values.map((value, channel) => Number(value) / (channel < 3 ? ONE_G : 180 / Math.PI));
}

/** Call from a tap, as iOS requires. `take` is told whether a gap precedes the sample. Returns how to stop. */
export async function listen(take: (sample: Sample, afterGap: boolean) => void): Promise<() => void> {
  const sensors = globalThis.DeviceMotionEvent as unknown as { requestPermission?(): Promise<string> } | undefined;
  if (!sensors || (await sensors.requestPermission?.()) === "denied") {
    throw new Error("The browser gives this page no motion. Allow motion sensors for this site, and reload it.");
  }
  let last = { ms: -Infinity, sample: [] as Sample };
  let dueMs = 0;
  function resample(event: DeviceMotionEvent): void {
    const [sample, ms] = [reading(event), event.timeStamp];
    if (!sample || ms <= last.ms) return;
    if (ms - last.ms > GAP_MS) {
      take(sample, true);
      dueMs = ms + 1000 / RATE_HZ;
    }
    for (; dueMs <= ms; dueMs += 1000 / RATE_HZ) {
      const share = (dueMs - last.ms) / (ms - last.ms);
      take(
        last.sample.map((before, channel) => before + share * (sample[channel] - before)),
        false,
      );
    }
    last = { ms, sample };
  }
  addEventListener("devicemotion", resample);
  return () => removeEventListener("devicemotion", resample);
}
