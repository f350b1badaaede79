// The component's entry point. It implements wit/exports.wit with the functions of `plugin.js`, any
// of which may be async.

import "./dates.js";

import * as exported from "../plugin.js";
import { job, Run, Writer } from "./host.js";
import { parse, parseLines, select, toLines } from "./lines.js";
import { lowered, Problem, reported } from "./problem.js";

/** @import * as mongodb from "eclusa:connector/mongodb@1.2.0" */
/** @import * as runtime from "eclusa:connector/runtime@1.2.0" */

/** @type {Record<string, any>} A copy, since the bundler warns of each function that is not exported. */
const own = { ...exported };
const manifest = { checkpoint_formats: own.collect ? [1] : [], ...own.manifest };

/**
 * Makes an export that reads its job first, and turns whatever it throws into the error of its result.
 * @type {(work: (...rest: any[]) => Promise<unknown>) => (description: string, ...rest: any[]) => Promise<unknown>}
 */
const exporting =
  (work) =>
  async (description, ...rest) => {
    try {
      Object.assign(job, parse(description).value);
      return await work(...rest);
    } catch (thrown) {
      throw reported(thrown);
    }
  };

/**
 * Parses a batch, and shows it to any `prepare`.
 * @type {(messages: string) => Promise<{ value: any }[]>}
 */
async function prepared(messages) {
  const batch = parseLines(messages);
  await own.prepare?.(batch.map(({ value }) => value), job.settings);
  return batch;
}

/** @type {(name: string) => (description: string) => Promise<unknown>} `name` is the role's function. */
const validating = (name) =>
  exporting(async () => {
    if (!own[name]) {
      throw new Problem("plugin_incompatible", `plugin.js exports no function ${name}`);
    }
    const { warnings = [], traits = [], needs = {} } = (await own.validate?.(job.settings)) ?? {};
    return { warnings: warnings.map(lowered), traits: traits.map(String), needs: JSON.stringify(needs) };
  });

export const plugin = { describe: () => JSON.stringify(manifest) };

export const transformer = {
  validate: validating("transform"),
  transform: exporting(async (/** @type {string} */ messages) => {
    const outcomes = [];
    for (const message of await prepared(messages)) {
      try {
        const payloads = await own.transform(select(message), job.settings);
        if (!Array.isArray(payloads)) {
          throw new TypeError(`transform must return an array of payloads, and returned ${typeof payloads}`);
        }
        outcomes.push({ tag: "ok", val: toLines(payloads) });
      } catch (thrown) {
        outcomes.push({ tag: "err", val: lowered(thrown) });
      }
    }
    return outcomes;
  }),
};

export const delivery = {
  validate: validating("deliver"),
  deliver: exporting(async (/** @type {string} */ messages, _now, /** @type {mongodb.Writer} */ raw) => {
    for (const [index, message] of (await prepared(messages)).entries()) {
      const writer = new Writer(raw, index);
      try {
        await own.deliver(select(message), job.settings, writer);
      } catch (thrown) {
        raw.reject(writer.origin(), lowered(thrown));
      }
    }
  }),
};

export const collector = {
  validate: validating("collect"),
  collect: exporting(async (/** @type {mongodb.Reader} */ reader, /** @type {runtime.Run} */ raw) => {
    const run = new Run(raw, reader, Math.max(0, ...manifest.checkpoint_formats));
    await own.collect(job.settings, run);
    run.flush();
  }),
};
