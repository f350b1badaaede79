// Converts between JavaScript's values and JSON, and keeps every digit and type of a number.
//
// An integer that a double cannot hold becomes a BigInt. Other numbers are ordinary ones, so that
// they compare and add up as usual. But JavaScript would write `2.0` as `2`, so the text of each is
// remembered, and is written again when the number is passed on.

import { Problem } from "./problem.js";

/** @typedef {{ key: string, value: number, text: string }} Spelling */

/** @type {(text: string) => object} */
const raw = Reflect.get(JSON, "rawJSON");

/** @type {WeakMap<object, Map<string, Spelling>>} The numbers of each object that was parsed. */
const byHolder = new WeakMap();

/** @type {WeakMap<object, Spelling[]>} The numbers in each whole value that was parsed. */
const byRoot = new WeakMap();

/** @type {Map<number, Spelling[]>} Those of the present payload or document, by value. */
let present = new Map();

/**
 * A number that is written as a double even if it is whole. `BigInt(n)` is always an integer.
 * @type {(value: number) => unknown}
 */
export const double = (value) => (Number.isInteger(value) && Math.abs(value) < 1e21 ? raw(value.toFixed(1)) : value);

/**
 * Parses one value. `select` must be called with the result before its numbers are passed on.
 * @type {(text: string) => { value: any }}
 */
export function parse(text) {
  /** @type {Spelling[]} */
  const all = [];
  /** @type {(this: object, key: string, value: unknown, context?: any) => unknown} */
  function revive(key, value, context) {
    if (typeof value !== "number") {
      return value;
    }
    if (!Number.isSafeInteger(value) && /^-?\d+$/.test(context.source)) {
      return BigInt(context.source);
    }
    const spelling = { key, value, text: context.source };
    byHolder.set(this, (byHolder.get(this) ?? new Map()).set(key, spelling));
    all.push(spelling);
    return value;
  }
  const parsed = { value: JSON.parse(text, revive) };
  byRoot.set(parsed, all);
  return parsed;
}

/** @type {(lines: string) => { value: any }[]} */
export const parseLines = (lines) => lines.split("\n").slice(0, -1).map((text) => parse(text));

/**
 * Makes a parsed value the one whose numbers are looked for in what is written next, and returns it.
 * @type {(parsed: { value: any }) => any}
 */
export function select(parsed) {
  present = Map.groupBy(byRoot.get(parsed) ?? [], ({ value }) => value);
  return parsed.value;
}

/**
 * A line of JSON for each value. A `Date` is written in Extended JSON.
 * @type {(values: unknown[]) => string}
 */
export function toLines(values) {
  /** @type {Set<Spelling>} */
  const kept = new Set();
  let hasGuessed = false;
  /** @type {(holder: object, key: string, value: number) => string | undefined} */
  const textOf = (holder, key, value) => {
    const own = byHolder.get(holder)?.get(key);
    const equal = present.get(value) ?? [];
    const named = Object.is(own?.value, value) ? own : equal.find((other) => other.key === key);
    if (named) {
      kept.add(named);
      return named.text;
    }
    // A whole number is taken for a renamed one only if the payload's is not there under its own name.
    const renamed = equal.find((other) => !Number.isInteger(value) || !kept.has(other));
    hasGuessed ||= renamed !== undefined && renamed.text !== String(value);
    return renamed?.text;
  };
  const write = () => values.map((value) => `${stringify(value, textOf)}\n`).join("");
  const lines = write();
  // Only now is it known which numbers have kept their names.
  return hasGuessed ? write() : lines;
}

/** @type {(root: unknown, textOf: (holder: object, key: string, value: number) => string | undefined) => string} */
function stringify(root, textOf) {
  /** @type {Map<unknown, string>} */
  const paths = new Map();
  const text = JSON.stringify(root, function (key, value) {
    const path = () => (paths.has(this) ? `${paths.get(this)}.${key}` : "$");
    if (this[key] instanceof Date) {
      return { $date: value ?? refuse("an invalid Date", path(), "Check the text that it was made from.") };
    }
    switch (typeof value) {
      case "bigint":
        return raw(String(value));
      case "number": {
        const known = textOf(this, key, value);
        if (known === undefined && !Number.isFinite(value)) {
          refuse(String(value), path(), `Give null, or { $numberDouble: "${value}" } to store it.`);
        }
        return known === undefined ? value : raw(known);
      }
      case "object":
        if (value instanceof Promise || value instanceof Map || value instanceof Set) {
          refuse(`a ${value.constructor.name}`, path(), "Await it, or make an object or an array of it.");
        }
        paths.set(value, path());
    }
    return value;
  });
  return text ?? refuse(typeof root, "$", "Give null, or leave the payload out.");
}

/** @type {(found: string, path: string, hint: string) => never} */
function refuse(found, path, hint) {
  throw new Problem("value_invalid", `The plugin gave ${found} at ${path}, which is not JSON`, { hint });
}
