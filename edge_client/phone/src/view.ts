// Puts text on the page, always as text.
import type { RowsForm, Status } from "./contract";

export const element = <T extends HTMLElement = HTMLInputElement>(id: string): T => document.getElementById(id) as T;

export function say(id: string, text: string): void {
  if (element(id).textContent !== text) element(id).textContent = text;
}

export function complain(error: unknown): void {
  say("error", error instanceof Error ? error.message : String(error));
}

/** Runs what the owner asked for, and shows why if it fails. */
export function on(id: string, event: string, action: () => Promise<void>): void {
  element(id).addEventListener(event, () => {
    say("error", "");
    action().catch(complain);
  });
}

const percent = (share: number): string => `${Math.round(100 * share)}%`;
const bytes = (count: number): string =>
  count < 1e6 ? `${(count / 1e3).toFixed(1)} kB` : `${(count / 1e6).toFixed(1)} MB`;
const time = (ms: number): string => `${Math.round(ms)} ms`;

function known<T>(value: T | null | undefined, format: (value: T) => string): string {
  return value === null || value === undefined ? "unknown" : format(value);
}

function headline({ link, state, reason, fetched, finished }: Status): string {
  if (link === "refused") return "The fleet refused this phone: it was revoked or replaced. Ask for a new code.";
  if (finished) return "The run is finished.";
  if (link === "connecting") return "Connecting… If this lasts, check the network and the certificate step above.";
  if (state === "declined") return `This phone is sitting out. ${reason}`;
  if (state === "ready") return "Taking part.";
  return fetched < 1 ? "Downloading the model…" : "Connected, and waiting for a run.";
}

export function showStatus(status: Status, batteryLevel: number | undefined): void {
  say("state", headline(status));
  const progress = element<HTMLProgressElement>("fetched");
  progress.value = status.fetched;
  progress.hidden = status.fetched <= 0 || status.fetched >= 1;
  const memory = (performance as { memory?: { usedJSHeapSize: number } }).memory;
  const figures = [
    ["round", "Round", status.round < 0 ? "unknown" : String(status.round)],
    ["loss", "Loss", known(status.loss, (loss) => loss.toFixed(3))],
    ["accuracy", "Accuracy", known(status.accuracy, percent)],
    ["digest", "Model digest", status.digest || "unknown"],
    ["sent", "Sent", bytes(status.bytesUp)],
    ["received", "Received", bytes(status.bytesDown)],
    ["round-time", "Last round took", known(status.roundMs, time)],
    ["load-time", "Model loaded in", known(status.loadMs, time)],
    ["memory", "Page's memory, without training", known(memory?.usedJSHeapSize, bytes)],
    ["battery", "Battery", known(batteryLevel, percent)],
    ["energy", "Energy", "unknown"],
  ];
  for (const [id, title, value] of figures) {
    if (!element(id)) {
      const term = Object.assign(document.createElement("dt"), { textContent: title });
      element("figures").append(term, Object.assign(document.createElement("dd"), { id }));
    }
    say(id, value);
  }
}

/** The likeliest class (of a sequence's last place), or a regression's first values. */
export function predicted(output: Float32Array, { classes }: RowsForm): string {
  if (!classes.length) return Array.from(output.subarray(0, 8), (value) => value.toPrecision(4)).join(", ");
  const scores = output.subarray(-classes.length);
  const best = scores.reduce((a, b) => Math.max(a, b));
  const total = scores.reduce((sum, score) => sum + Math.exp(score - best), 0);
  return `${classes[scores.indexOf(best)]} (${percent(1 / total)})`;
}
