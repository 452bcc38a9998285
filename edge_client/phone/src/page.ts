// Joins the fleet, and connects the owner's choices and the phone's state to the worker that trains.
import { type FromWorker, product, type Status, type ToWorker } from "./contract";
import { asRow, listen, type Sample, windowLength } from "./motion";
import { OwnerData } from "./owner-data";
import { type Credential, load, save } from "./saved";
import { complain, element, on, predicted, say, showStatus } from "./view";

declare const WORKER_URL: string;

interface Battery extends EventTarget {
  level: number;
  charging: boolean;
}

const PREDICT_EVERY_MS = 1000;

async function redeem(): Promise<void> {
  const response = await fetch("/join", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ invitation: location.hash.slice(1) }),
  }).catch(() => {
    throw new Error("Cannot reach the fleet. Check the network and the certificate step, and try again.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `The fleet answered with error ${response.status}. Try again.`);
  // Consent was given to the fleet of the earlier credential.
  await Promise.all([save("credential", answer), save("consent", false)]);
  history.replaceState(null, "", location.pathname);
  location.reload();
}

/** Keeps the screen on while `wanted`. The browser drops the lock whenever the page is hidden. */
function screenKeeper(wanted: () => boolean): () => void {
  let lock: WakeLockSentinel | undefined;
  let turn = Promise.resolve();
  async function adjust(): Promise<void> {
    if (!wanted()) await lock?.release();
    else if (!document.hidden && (!lock || lock.released)) lock = await navigator.wakeLock?.request("screen");
  }
  return () => {
    turn = turn.then(adjust).catch(() => {}); // refused when saving power; training goes on
  };
}

/** Predicts from live motion if the owner wants that, and else from each of the owner's rows in turn. */
function predictor(data: OwnerData, ask: (x: Float32Array) => void): (output: Float32Array) => void {
  let [recent, row, subject] = [[] as Sample[], -1, ""];
  let stop: (() => void) | undefined;
  on("live", "change", async () => {
    stop?.();
    recent = [];
    if (!element("live").checked) return;
    say("prediction", "Waiting for motion…");
    stop = await listen((sample, afterGap) => {
      if (data.form) recent = [...(afterGap ? [] : recent), sample].slice(-windowLength(data.form));
    });
  });
  setInterval(() => {
    const { form, table } = data;
    if (!form || document.hidden) return;
    if (element("live").checked && windowLength(form)) {
      subject = "Your motion";
      if (recent.length === windowLength(form)) ask(asRow(recent, form));
    } else if (table) {
      const next = table.heldOut.indexOf(1, row + 1);
      row = next >= 0 ? next : Math.max(0, table.heldOut.indexOf(1));
      const label = form.target_shape.length ? undefined : form.classes[table.y[row]];
      subject = `Row ${row}${label ? `, labelled ${label}` : ""}`;
      ask(table.x.slice(row * product(form.shape), (row + 1) * product(form.shape)));
    } else say("prediction", "None yet.");
  }, PREDICT_EVERY_MS);
  return (output) => data.form && say("prediction", `${subject}: ${predicted(output, data.form)}`);
}

async function takePart(credential: Credential): Promise<void> {
  const worker = new Worker(WORKER_URL, { type: "module" });
  const tell = (message: ToWorker): void => worker.postMessage(message);
  const data = new OwnerData(credential.name, () => tell({ type: "rows", rows: data.table }));
  const showPrediction = predictor(data, (x) => tell({ type: "predict", x }));
  const consent = element("consent");
  let status: Status | undefined;
  let battery: Battery | undefined;
  const keepScreen = screenKeeper(
    () => data.recording || (consent.checked && !status?.finished && status?.link !== "refused"),
  );

  async function consentChanged(): Promise<void> {
    tell({ type: "consent", given: consent.checked });
    keepScreen();
    await save("consent", consent.checked);
  }
  function wake(): void {
    keepScreen();
    if (!document.hidden) tell({ type: "wake" });
  }

  worker.onerror = (event) =>
    complain(`Training stopped: ${event.message ?? "its code did not load"}. Reload the page.`);
  worker.onmessage = ({ data: message }: MessageEvent<FromWorker>) => {
    if (message.type === "model") {
      say("model", message.name);
      data.fit(message.rows).catch(complain);
    } else if (message.type === "status") {
      status = message;
      showStatus(message, battery?.level);
      keepScreen();
    } else showPrediction(message.output);
  };
  on("consent", "change", consentChanged);
  on("erase", "click", async () => {
    if (!confirm("Erase your file, your recordings and your consent from this page?")) return;
    consent.checked = false;
    await Promise.all([consentChanged(), data.erase()]);
  });
  new MutationObserver(keepScreen).observe(element("record"), { childList: true });
  document.addEventListener("visibilitychange", wake);
  addEventListener("online", wake);

  consent.checked = (await load("consent")) ?? false;
  tell({ type: "start", url: `wss://${location.host}/mqtt`, ...credential });
  tell({ type: "consent", given: consent.checked });
  element("member").hidden = false;

  battery = await (navigator as { getBattery?(): Promise<Battery> }).getBattery?.().catch(() => undefined);
  const tellBattery = (): void =>
    tell({ type: "battery", percent: battery && !battery.charging ? Math.round(100 * battery.level) : null });
  for (const event of ["levelchange", "chargingchange"]) battery?.addEventListener(event, tellBattery);
  tellBattery();
}

async function main(): Promise<void> {
  const [credential, invited] = [await load("credential"), location.hash.length > 1];
  // Joining takes a tap, so that a scanner's preview of the page does not use the invitation up.
  on("join", "click", async () => {
    element("join").disabled = true;
    await redeem().finally(() => {
      element("join").disabled = false;
    });
  });
  addEventListener("hashchange", () => location.reload());
  element("join").hidden = !invited;
  element("uninvited").hidden = invited || credential !== undefined;
  element<HTMLDetailsElement>("certificate").open = invited && !credential;
  if (!credential) return;
  say("name", credential.name);
  say("join", "Join again, with the new invitation");
  // Two tabs under one name would keep throwing each other off the broker.
  say("error", "This page is open in another tab. Close that one to go on here.");
  await navigator.locks.request("edgemapo", async () => {
    say("error", "");
    await takePart(credential);
    await new Promise(() => {});
  });
}

main().catch(complain);
