// Everything that crosses the network. core/protocol/messages.py says what each field means.

import { encode } from "@msgpack/msgpack";
import type { DraftOf, ValueOf } from "./schema";
import {
  bytes,
  flag,
  float,
  integer,
  listOf,
  maybe,
  namedBytes,
  oneOf,
  optional,
  orNull,
  record,
  text,
} from "./schema";
import { unpack } from "./unpack";

const PROTOCOL = 1;
export const PHASE = { profile: -1, evaluate: 0, probe: 1, train: 2, finish: 3 } as const;
export const BITS = [2, 3, 4, 5, 6, 7, 8, 32];

/** The aggregator's mistake. The message is dropped, and the device carries on. */
export class PeerError extends Error {}

const stamp = record({ run: integer, attempt: integer, round: integer, phase: oneOf(...Object.values(PHASE)) });
const entry = record({ draw: integer, b: bytes });
const coding = record(
  { bits: optional(oneOf(...BITS), 32), coarseness: optional(float, 0), keep: optional(float, 1) },
  ({ coarseness, keep }) => coarseness >= 0 && coarseness <= 8 && keep > 0 && keep <= 1,
);
const training = record({
  draw: integer,
  steps: integer,
  rate: float,
  coding,
  clip: optional(float, 0),
  proximal: optional(float, 0),
  logit_adjustment: optional(float, 0),
  exact_loss: optional(flag, false),
  alpha: optional(float, 0),
  guide: optional(bytes, new Uint8Array()),
  momentum: optional(float, 0),
  weight_decay: optional(float, 0),
  head_sums: optional(flag, false),
});
const span = record({
  wall_us: integer,
  cpu_us: orNull(integer),
  peak_rss_kib: orNull(integer),
  millijoules: maybe(integer),
});
const usage = record({
  bytes_up: integer,
  bytes_down: integer,
  catch_up_bytes: optional(integer, 0),
  catch_up: maybe(span),
  work: maybe(span),
  transfer: maybe(span),
  swap_kib: maybe(integer),
  temperature_c: maybe(integer),
  throttled: maybe(integer),
  energy: maybe(record({ millijoules: integer, metered_ms: integer, idle_milliwatts: maybe(integer) })),
  setup: maybe(span),
});
const classCounts = record({ label: integer, actual: integer, predicted: integer, correct: integer });
const notice = record({
  kind: text,
  numbers: optional(listOf(integer), []),
  error: optional(text, ""),
  place: optional(text, ""),
  time: optional(integer, 0),
});

// A message's place here is its number on the wire: only append.
const MESSAGES = {
  Announcement: record({
    run: integer,
    seed: integer,
    layout: text,
    bundle_sha256: bytes,
    bundle_bytes: integer,
    memory_bytes: integer,
  }),
  Invitation: record({
    stamp,
    digest: bytes,
    base: integer,
    entries: optional(listOf(entry), []),
    training: maybe(training),
    snapshot: optional(flag, false),
    receipt: optional(text, ""),
  }),
  Poll: record({ stamp }),
  Status: record({
    boot: integer,
    run: integer,
    state: oneOf("ready", "fetching", "declined"),
    round: integer,
    poll: maybe(stamp),
    reason: optional(text, ""),
    obstacle: maybe(notice),
    findings: optional(listOf(notice), []),
  }),
  Departure: record({ boot: integer }),
  Update: record({
    stamp,
    usage,
    rows: integer,
    loss: float,
    loss_before: float,
    steps: integer,
    vectors: optional(namedBytes, {}),
  }),
  Score: record({ stamp, usage, rows: integer, loss: float, tallies: optional(listOf(classCounts), []) }),
  Proof: record({ stamp, usage, digest: bytes }),
  Offer: record({ name: text, size: integer }),
  Fetch: record({ name: text, offset: integer, size: integer }),
  Chunk: record({ name: text, offset: integer, data: bytes }),
  Health: record({
    version: text,
    board: text,
    rows: maybe(integer),
    crash: optional(text, ""),
    log: optional(text, ""),
    energy_source: maybe(record({ name: text, covers: text, estimated: optional(flag, false) })),
    last_crash: maybe(notice),
    journal: optional(listOf(notice), []),
  }),
  Profile: record({ stamp, usage, json: text }),
};

type Kind = keyof typeof MESSAGES;
const KINDS = Object.keys(MESSAGES) as Kind[];

export type Message<K extends Kind = Kind> = { [Each in K]: { kind: Each } & ValueOf<(typeof MESSAGES)[Each]> }[K];
export type Stamp = ValueOf<typeof stamp>;
export type Entry = ValueOf<typeof entry>;
export type Coding = ValueOf<typeof coding>;
export type Training = ValueOf<typeof training>;

export function encodeMessage<K extends Kind>(kind: K, fields: DraftOf<(typeof MESSAGES)[K]>): Uint8Array {
  const values = MESSAGES[kind].write(fields as never) as unknown[];
  return encode([PROTOCOL, KINDS.indexOf(kind), ...values], { forceFloat32: true });
}

/** Runs `read`, and blames the aggregator for whatever goes wrong in it. */
export function fromPeer<T>(what: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw new PeerError(`not ${what} (${(error as Error).message})`);
  }
}

export function decodeMessage(payload: Uint8Array): Message {
  const plain = fromPeer("a message", () => unpack(payload));
  if (!Array.isArray(plain) || plain.length < 2 || typeof plain[0] !== "number") {
    throw new PeerError("not a message (no version and kind)");
  }
  const [protocol, number, ...fields] = plain;
  // Not a PeerError: the owner can mend this, and so must see it.
  if (protocol !== PROTOCOL) throw new Error("The aggregator speaks another protocol. Reload this page.");
  const kind = typeof number === "number" && KINDS[number];
  if (!kind) throw new PeerError("not a message (unknown kind)");
  return { kind, ...fromPeer("a message", () => MESSAGES[kind].read(fields)) } as Message;
}
