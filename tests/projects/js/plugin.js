// The template's transformer, moved to `units.js`, and what authors add to it or get wrong.

import { snakeCase } from "change-case";

import { localTime, lookUp } from "./eclusa/index.js";
import * as units from "./units.js";

/** @import { Run, Settings } from "./eclusa/index.js" */

export const manifest = { ...units.manifest, version: "1.0.1" };
export const validate = units.validate;

/** @type {Record<string, (payload: any) => unknown>} */
const ACTIONS = {
  local: ({ at, zone }) => [{ text: localTime(new Date(at), zone) }],
  locale: () => [new Date(0).toLocaleString("pt-BR", { timeZone: "America/Sao_Paulo" })],
  package: () => [{ name: snakeCase("BoilerRoom") }],
  same: ({ value }) => [value],
  next: ({ value }) => [value + 1n],
  renamed: ({ value }) => [{ other: value, next: value + 1 }],
  beside: ({ value }) => [{ count: 2, value, isTwo: value === 2 }],
  text: () => '{"a": 1}\n',
  nan: () => [{ values: [1, NaN] }],
  look_up: () => lookUp("names", [{ _id: 1 }])[0],
  async raise(payload) {
    console.log(await Promise.resolve(payload));
    throw new RangeError(`no tag in ${[...Array(400).keys()]}`);
  },
};

/** @type {(payload: any, settings: Settings) => Promise<unknown>} */
export async function transform(payload, settings) {
  if (payload?.do) {
    return await ACTIONS[payload.do](payload);
  }
  return units.transform(payload, settings).map((reading) => Object.assign({}, reading, { checked: true }));
}

/**
 * Leaves more cursors unfinished than a call may have open.
 * @type {(settings: Settings, run: Run) => void}
 */
export function collect(_, run) {
  for (let query = 0; query < 20; query += 1) {
    const [first] = run.find({});
    run.emit(first);
  }
}
