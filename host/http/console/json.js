// Users' JSON, which must come back from this page exactly as it came.

/** @import { Keys } from "./types.js" */

/** JavaScript would move keys that are whole numbers to the front, so they get this before them. */
const STAY = "\uf8ff";

const STRING = /"(?:[^"\\]|\\.)*"(\s*:)?/gs;

/**
 * A number that JavaScript would round or respell keeps its own text.
 * @param {string} text
 * @returns {unknown}
 */
export function parse(text) {
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const exact = (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value)
      ? Reflect.get(JSON, "rawJSON")(context.source)
      : value;
  const pinned = text.replaceAll(STRING, (found, colon) =>
    colon && /^"\d+"/.test(found) ? `"${STAY}${found.slice(1)}` : found,
  );
  return JSON.parse(pinned, exact);
}

/**
 * @param {unknown} value
 * @param {number} [indent]
 */
export const stringify = (value, indent) =>
  (JSON.stringify(value, null, indent) ?? "").replaceAll(STRING, (found, colon) =>
    colon && found[1] === STAY ? `"${found.slice(2)}` : found,
  );

/** A key, as {@link parse} gives it.
 * @type {(name: string) => string} */
export const keyFor = (name) => (/^\d+$/.test(name) ? STAY + name : name);

/** @type {(value: unknown) => value is Keys} */
export const isTable = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isRaw(value);

/** @type {(value: object) => boolean} */
const isRaw = (value) => Reflect.get(JSON, "isRawJSON")?.(value) ?? false;

/** @type {(value: unknown) => Keys} */
export const tableOf = (value) => (isTable(value) ? value : {});

/** Text as it is, nothing as no text, and any other value as JSON.
 * @type {(value: unknown) => string} */
export const textOf = (value) =>
  typeof value === "string" ? value : value == null ? "" : stringify(value);

/** A list of names is an array, or text with commas.
 * @type {(value: unknown) => string[]} */
export const namesOf = (value) =>
  (Array.isArray(value) ? value.map(textOf) : textOf(value).split(","))
    .map((name) => name.trim())
    .filter(Boolean);

/** A choice takes any letter case, and `_` for `-`.
 * @type {(value: unknown) => string} */
export const choiceOf = (value) => textOf(value).trim().toLowerCase().replaceAll("_", "-");

/** @type {(keys: unknown, path: string[]) => unknown} */
export const valueAt = (keys, path) =>
  path.reduce((own, key) => (isTable(own) && Object.hasOwn(own, key) ? own[key] : undefined), keys);

/**
 * A copy with one value set or, for `undefined`, removed. A table that this empties goes too.
 * @param {Keys} keys
 * @param {string[]} path
 * @param {unknown} value
 * @returns {Keys}
 */
export function withValue(keys, [key, ...rest], value) {
  const own = rest.length > 0 ? withValue(tableOf(keys[key]), rest, value) : value;
  const isGone = own === undefined || (rest.length > 0 && Object.keys(tableOf(own)).length === 0);
  return isGone ? only(keys, (other) => other !== key) : { ...keys, [key]: own };
}

/** @type {(keys: Keys, isKept: (key: string) => boolean) => Keys} */
export const only = (keys, isKept) =>
  Object.fromEntries(Object.entries(keys).filter(([key]) => isKept(key)));
