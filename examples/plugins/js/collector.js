// A collector that gives an alarm when a tag's value rises above a threshold, and a
// clearance when it falls back. The readings must be numbered in order, in `n`.

import { Problem } from "./eclusa/index.js";

/** @import { Run, Settings } from "./eclusa/index.js" */

const schema = { properties: { above: { type: "number" } }, additionalProperties: false };
export const manifest = { name: "example", version: "1.0.0", schemas: { collector: schema } };

const PAGE = 1000;

/** @type {(settings: Settings) => void} */
export function validate(settings) {
  if (typeof settings.above !== "number") {
    throw new Problem("config_invalid", "Expected a number", { field: "above" });
  }
}

/** @type {(settings: Settings, run: Run) => void} */
export function collect(settings, run) {
  const state = run.checkpoint("n") ?? { last: -1, raised: [] };
  const raised = new Set(state.raised);
  let count = 0;
  for (const { n, tag, value } of run.find({ filter: { n: { $gt: state.last } }, sort: { n: 1 }, limit: PAGE })) {
    const alarm = value > settings.above;
    if (alarm !== raised.has(tag)) {
      raised[alarm ? "add" : "delete"](tag);
      run.emit({ tag, value, alarm });
    }
    state.last = n ?? state.last;
    count += 1;
  }
  run.commit({ last: state.last, raised: [...raised] });
  if (count === PAGE) {
    run.more();
  }
}
