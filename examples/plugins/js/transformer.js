// A transformer that splits a scan into one reading for each tag, in one unit of temperature.

import { double, Problem } from "./eclusa/index.js";

/** @import { Settings } from "./eclusa/index.js" */

// Kelvin is (value + offset) * scale.
const SCALES = new Map([
  ["C", { offset: 273.15, scale: 1 }],
  ["F", { offset: 459.67, scale: 5 / 9 }],
  ["K", { offset: 0, scale: 1 }],
]);

const schema = { properties: { unit: { enum: [...SCALES.keys()], default: "C" } }, additionalProperties: false };
export const manifest = { name: "example", version: "1.0.0", schemas: { transformer: schema } };

/** @type {(settings: Settings) => void} */
export function validate(settings) {
  wantedUnit(settings);
}

/** @type {(payload: any, settings: Settings) => unknown[]} */
export function transform(payload, settings) {
  const from = SCALES.get(payload?.unit);
  const to = wantedUnit(settings);
  const values = Object.entries(payload?.values ?? { missing: null });
  if (!from || payload.at === undefined || !values.every(([, value]) => Number.isFinite(value))) {
    const hint = 'Send {"at": ..., "unit": "F", "values": {"TT101": 212}}.';
    throw new Problem("scan_invalid", "The message is not a scan", { hint });
  }
  return values.map(([tag, value]) => {
    const converted = ((value + from.offset) * from.scale) / to.scale - to.offset;
    return { tag, value: double(Number(converted.toFixed(6))), at: payload.at };
  });
}

/** @type {(settings: Settings) => { offset: number, scale: number }} */
function wantedUnit(settings) {
  const unit = SCALES.get(settings.unit ?? "C");
  if (unit === undefined) {
    throw new Problem("config_invalid", "Unknown unit", { hint: "Use C, F or K.", field: "unit" });
  }
  return unit;
}
