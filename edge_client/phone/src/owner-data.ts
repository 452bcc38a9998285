// The owner's file and recordings: taking them, keeping them, and making the model's rows of them.
import type { Rows, RowsForm } from "./contract";
import { listen, motionTable, RATE_HZ, type Recording, windowLength } from "./motion";
import { MAX_FILE_BYTES, TOO_LARGE } from "./npz";
import { load, save } from "./saved";
import { screened } from "./screening";
import { fileTable, joined } from "./table";
import { complain, element, on, say } from "./view";

const MAX_MOTION_MINUTES = 60;

export class OwnerData {
  form: RowsForm | null = null;
  table: Rows | null = null;
  private stopRecording: (() => Recording[]) | null = null;

  constructor(
    private readonly name: string,
    private readonly changed: () => void,
  ) {
    on("file", "change", () => this.takeFile());
    on("record", "click", () => (this.stopRecording ? this.keepRecording() : this.record()));
  }

  get recording(): boolean {
    return this.stopRecording !== null;
  }

  async fit(form: RowsForm): Promise<void> {
    if (JSON.stringify(form) !== JSON.stringify(this.form)) {
      const labels = windowLength(form) ? form.classes : [];
      element("label").replaceChildren(...labels.map((name) => new Option(name, name)));
      element("motion").hidden = element("live-choice").hidden = !labels.length;
    }
    this.form = form;
    element("file").disabled = false;
    await this.rebuild();
  }

  async erase(): Promise<void> {
    this.stopRecording?.();
    say("recorded", "");
    await Promise.all([save("file", null), save("recordings", []), save("trained", new Float64Array())]);
    await this.rebuild();
  }

  private async rebuild(): Promise<void> {
    const [file, recordings = [], before = "by place"] = await Promise.all([
      load("file"),
      load("recordings"),
      load("trained"),
    ]);
    const form = this.form;
    if (!form) return;
    const tables = recordings.map((recording) => motionTable(recording, form));
    try {
      if (file) {
        const { rows, trained } = fileTable(file, form, this.name, before);
        tables.push(rows);
        await save("trained", trained).catch(complain);
      }
    } catch (error) {
      complain(`The saved file does not fit this model. ${(error as Error).message}`);
    }
    const whole = joined(tables.filter((table) => table !== null));
    this.table = whole && screened(whole, form);
    const flags = this.table?.heldOut ?? new Uint8Array();
    const held = flags.reduce((sum, flag) => sum + flag, 0);
    say("rows", flags.length ? `${flags.length - held} rows to train on, ${held} held out.` : "No data yet.");
    this.changed();
  }

  private async takeFile(): Promise<void> {
    const file = element("file").files?.[0];
    if (!file || !this.form) return;
    try {
      if (file.size > MAX_FILE_BYTES) throw new Error(TOO_LARGE);
      const bytes = new Uint8Array(await file.arrayBuffer());
      fileTable(bytes, this.form, this.name, new Float64Array()); // a bad file must not replace a good one
      if (!(await load("trained"))) await save("trained", new Float64Array());
      await save("file", bytes);
    } finally {
      element("file").value = "";
    }
    await this.rebuild();
  }

  private async record(): Promise<void> {
    const label = element("label").value;
    const stretches: Recording[] = [];
    let [count, room] = [0, Infinity];
    const stop = await listen((sample, afterGap) => {
      if (!this.recording) return;
      if (afterGap || !count) stretches.push({ label, samples: [] });
      stretches[stretches.length - 1].samples.push(sample);
      say("recorded", `${Math.floor(++count / RATE_HZ)} s`);
      if (count < room) return;
      complain(`The page keeps ${MAX_MOTION_MINUTES} minutes of motion. Erase your data to record more.`);
      this.keepRecording().catch(complain);
    });
    if (this.recording) return stop(); // a second tap, while the browser asked for permission
    this.stopRecording = () => {
      stop();
      this.stopRecording = null;
      say("record", "Record");
      return stretches;
    };
    say("record", "Stop");
    say("recorded", "0 s");
    const earlier = (await load("recordings")) ?? [];
    room = MAX_MOTION_MINUTES * 60 * RATE_HZ - earlier.reduce((sum, { samples }) => sum + samples.length, 0);
  }

  private async keepRecording(): Promise<void> {
    const stretches = this.stopRecording?.() ?? [];
    if (!stretches.length) {
      throw new Error("No motion arrived. The phone needs a gyroscope, and this site needs leave to use its sensors.");
    }
    const length = this.form ? windowLength(this.form) : 0;
    const usable = stretches.filter(({ samples }) => samples.length >= length);
    if (!usable.length) throw new Error(`That was too short. Record at least ${Math.ceil(length / RATE_HZ)} s.`);
    await save("recordings", [...((await load("recordings")) ?? []), ...usable]);
    await this.rebuild();
  }
}
