// A collector that gives an alarm when a tag's value rises above a threshold, and a
// clearance when it falls back. The readings must be numbered in order, in `n`.

import { fromBson, toBson } from "eclusa:connector/extended-json@1.2.0";

/** @import { Reader } from "eclusa:connector/mongodb@1.2.0" */
/** @import { Run } from "eclusa:connector/runtime@1.2.0" */
/** @import { Verdict } from "eclusa:connector/types@1.2.0" */
/** @typedef {{ last: number, raised: string[] }} State */

const FORMAT = 1;
const PAGE = 1000;

export const plugin = {
  /** @returns {string} */
  describe() {
    const schema = { properties: { above: { type: "number" } }, additionalProperties: false };
    const manifest = { name: "example", version: "1.0.0", checkpoint_formats: [FORMAT] };
    return JSON.stringify({ ...manifest, schemas: { collector: schema } });
  },
};

export const collector = {
  /** @type {(job: string) => Verdict} */
  validate(job) {
    if (typeof JSON.parse(job).settings.above !== "number") {
      // What is thrown becomes the error of the result.
      throw { code: "config_invalid", message: "Expected a number", field: "above", details: "" };
    }
    return { warnings: [], traits: [], needs: "" };
  },

  /** @type {(job: string, reader: Reader, run: Run) => void} */
  collect(job, reader, run) {
    const { collection, settings } = JSON.parse(job);
    const stored = run.checkpoint("n");
    /** @type {State} */
    const state = stored ? JSON.parse(new TextDecoder().decode(stored.state)) : { last: -1, raised: [] };
    const raised = new Set(state.raised);

    const query = { filter: { n: { $gt: state.last } }, sort: { n: 1 }, limit: PAGE };
    const cursor = reader.find(collection, toBson(JSON.stringify(query)));
    let count = 0;
    for (let batch = cursor.next(); batch.length > 0; batch = cursor.next()) {
      for (const line of fromBson(batch, false).split("\n").slice(0, -1)) {
        const { n, tag, value } = JSON.parse(line);
        const alarm = value > settings.above;
        if (alarm !== raised.has(tag)) {
          raised[alarm ? "add" : "delete"](tag);
          run.emit(`${JSON.stringify({ tag, value, alarm })}\n`, []);
        }
        state.last = n ?? state.last;
        count += 1;
      }
    }
    const text = JSON.stringify({ last: state.last, raised: [...raised] });
    run.commit({ format: FORMAT, state: new TextEncoder().encode(text) }, undefined);
    if (count === PAGE) {
      run.more();
    }
  },
};
