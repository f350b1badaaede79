// A transformer that splits a scan into one reading for each tag, in one unit of temperature.

/** @import { Problem, Verdict } from "eclusa:connector/types@1.2.0" */
/** @typedef {{ tag: "ok", val: string } | { tag: "err", val: Problem }} Outcome */

// Kelvin is (value + offset) * scale.
const SCALES = new Map([
  ["C", { offset: 273.15, scale: 1 }],
  ["F", { offset: 459.67, scale: 5 / 9 }],
  ["K", { offset: 0, scale: 1 }],
]);

export const plugin = {
  describe: () => JSON.stringify({ name: "example", version: "1.0.0" }),
};

export const transformer = {
  /** @type {(job: string) => Verdict} */
  validate(job) {
    wantedUnit(job);
    return { warnings: [], traits: [], needs: "" };
  },

  /** @type {(job: string, messages: string) => Outcome[]} */
  transform(job, messages) {
    const to = wantedUnit(job);
    return messages.split("\n").slice(0, -1).map((line) => split(JSON.parse(line), to));
  },
};

/** @type {(job: string) => { offset: number, scale: number }} */
function wantedUnit(job) {
  const unit = SCALES.get(JSON.parse(job).settings.unit ?? "C");
  if (unit === undefined) {
    // What is thrown becomes the error of the result.
    throw { code: "config_invalid", message: "Unknown unit", hint: "Use C, F or K.", field: "unit" };
  }
  return unit;
}

/** @type {(scan: any, to: { offset: number, scale: number }) => Outcome} */
function split(scan, to) {
  const from = SCALES.get(scan?.unit);
  const values = Object.entries(scan?.values ?? { missing: null });
  if (!from || scan.at === undefined || !values.every(([, value]) => Number.isFinite(value))) {
    const hint = 'Send {"at": ..., "unit": "F", "values": {"TT101": 212}}.';
    const message = "The message is not a scan";
    return { tag: "err", val: { code: "scan_invalid", message, hint, details: "" } };
  }
  const lines = values.map(([tag, value]) => {
    const converted = ((value + from.offset) * from.scale) / to.scale - to.offset;
    return `${JSON.stringify({ tag, value: Number(converted.toFixed(6)), at: scan.at })}\n`;
  });
  return { tag: "ok", val: lines.join("") };
}
