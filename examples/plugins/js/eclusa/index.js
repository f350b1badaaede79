// What a plugin in JavaScript needs of Eclusa. `plugin.js` has the plugin itself.

export { localTime, now, parseDate } from "./dates.js";
export { job, lookUp, Run, Writer } from "./host.js";
export { double } from "./lines.js";
export { Problem } from "./problem.js";

/** @typedef {Record<string, any>} Settings */
