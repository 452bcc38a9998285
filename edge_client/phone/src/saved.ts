// What the page keeps across reloads. The store's name holds the format's version.
import { createStore, get, set } from "idb-keyval";
import type { Trained } from "./held-out";
import type { Recording } from "./motion";

export interface Credential {
  name: string;
  password: string;
  prefix: string;
}

interface Saved {
  credential: Credential;
  consent: boolean;
  file: Uint8Array | null;
  recordings: Recording[];
  trained: Trained;
}

const store = createStore("edgemapo-page-1", "saved");

export const load = <K extends keyof Saved>(key: K): Promise<Saved[K] | undefined> => get(key, store);
export const save = <K extends keyof Saved>(key: K, value: Saved[K]): Promise<void> => set(key, value, store);
