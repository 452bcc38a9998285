// Why a phone sits out. The kinds are those of core/notices/catalogue.py.

type Kind =
  "page failed" | "task not for phones" | "no consent" | "no rows yet" | "rows of another model" | "low battery";

/** Only `notice` is sent. `text` is for the owner, and may quote the data. */
export interface Obstacle {
  text: string;
  notice: { kind: Kind; numbers: number[] };
}

export const obstacle = (kind: Kind, text: string, ...numbers: number[]): Obstacle => ({
  text,
  notice: { kind, numbers },
});
