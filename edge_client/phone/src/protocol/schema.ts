// Records with named fields, to and from the plain values of MessagePack, by the rules of core/protocol/schema.py.

import { Float } from "./unpack";

/** `read` throws if the plain value does not fit. `Draft` is `Value` with its defaults left out at will. */
export interface Field<Value, Draft = Value> {
  read(plain: unknown): Value;
  write(value: Draft): unknown;
  fallback?: Value;
}

export type ValueOf<F> = F extends { read(plain: unknown): infer Value } ? Value : never;
export type DraftOf<F> = F extends { write(value: infer Draft): unknown } ? Draft : never;

type Fields = Record<string, Field<unknown, unknown>>;
type Values<F> = { [Name in keyof F]: ValueOf<F[Name]> };
type Needed<F> = { [Name in keyof F]: undefined extends DraftOf<F[Name]> ? never : Name }[keyof F];
type Drafts<F> = { [Name in Needed<F>]: DraftOf<F[Name]> } & { [Name in keyof F]?: DraftOf<F[Name]> };

function expected(what: string): never {
  throw new Error(`expected ${what}`);
}

const scalar = <Value>(what: string, fits: (plain: unknown) => boolean): Field<Value> => ({
  read: (plain) => (fits(plain) ? (plain as Value) : expected(what)),
  write: (value) => value,
});

export const integer = scalar<number>("an integer below 2 ** 53", Number.isSafeInteger);
export const text = scalar<string>("text", (plain) => typeof plain === "string");
export const flag = scalar<boolean>("true or false", (plain) => typeof plain === "boolean");
export const bytes = scalar<Uint8Array>("bytes", (plain) => plain instanceof Uint8Array);

export const float: Field<number> = {
  read: (plain) => (plain instanceof Float ? plain.value : typeof plain === "number" ? plain : expected("a number")),
  write: (value) => value,
};

export const oneOf = <const Value>(...choices: Value[]): Field<Value> =>
  scalar(`one of ${choices.join(", ")}`, (plain) => choices.includes(plain as Value));

export const orNull = <Value, Draft>(field: Field<Value, Draft>): Field<Value | null, Draft | null> => ({
  read: (plain) => (plain === null ? null : field.read(plain)),
  write: (value) => (value === null ? null : field.write(value)),
});

export const listOf = <Value, Draft>(item: Field<Value, Draft>): Field<Value[], Draft[]> => ({
  read: (plain) => (Array.isArray(plain) ? plain.map(item.read) : expected("a list")),
  write: (values) => values.map(item.write),
});

export const namedBytes: Field<Record<string, Uint8Array>> = {
  read: (plain) =>
    plain instanceof Map
      ? Object.fromEntries([...plain].map(([name, value]) => [text.read(name), bytes.read(value)]))
      : expected("a map"),
  write: (value) => value,
};

/** A field that may be left out. `fallback` is a scalar, or else empty. */
export const optional = <Value, Draft>(field: Field<Value, Draft>, fallback: NoInfer<Value>) =>
  ({ ...field, fallback }) as Field<Value, Draft | undefined>;

export const maybe = <Value, Draft>(field: Field<Value, Draft>) => optional(orNull(field), null);

function isDefault(value: unknown, fallback: unknown): boolean {
  if (!(fallback instanceof Object)) return value === fallback;
  return (value instanceof Uint8Array ? value : Object.keys(value as object)).length === 0;
}

/** Read from a list of its fields or a map of them. Written as a list, less the defaults at its end. */
export function record<F extends Fields>(
  fields: F,
  isValid: (values: Values<F>) => boolean = () => true,
): Field<Values<F>, Drafts<F>> {
  const names = Object.keys(fields);
  return {
    read(plain) {
      const given = Array.isArray(plain) ? new Map(plain.map((value, index) => [names[index], value])) : plain;
      if (!(given instanceof Map) || [...given.keys()].some((name) => !names.includes(name))) {
        return expected(`only the fields ${names.join(", ")}`);
      }
      const read = (name: string) => {
        if (given.has(name)) return fields[name].read(given.get(name));
        return "fallback" in fields[name] ? fields[name].fallback : expected(`the field ${name}`);
      };
      const values = Object.fromEntries(names.map((name) => [name, read(name)])) as Values<F>;
      return isValid(values) ? values : expected(`other values of ${names.join(", ")}`);
    },
    write(draft) {
      const values = names.map((name) => (draft as Record<string, unknown>)[name] ?? fields[name].fallback ?? null);
      while (values.length && isDefault(values.at(-1), fields[names[values.length - 1]].fallback)) values.pop();
      return values.map((value, index) => fields[names[index]].write(value));
    },
  };
}
