// A delivery that gathers readings into one document for each tag and span of time.

import { Problem } from "./eclusa/index.js";

/** @import { Settings, Writer } from "./eclusa/index.js" */

export const manifest = { name: "example", version: "1.0.0" };

/** @type {Record<string, number>} */
const MILLISECONDS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** @type {(settings: Settings) => void} */
export function validate(settings) {
  wantedSpan(settings);
}

/** @type {(payload: any, settings: Settings, writer: Writer) => void} */
export function deliver(payload, settings, writer) {
  const { tag, value, at: text } = payload ?? {};
  const at = Date.parse(text?.$date ?? text);
  if (tag === undefined || value === undefined || Number.isNaN(at)) {
    throw new Problem("reading_invalid", "A reading needs tag, value and the date at");
  }
  const span = wantedSpan(settings);
  // Each of these operators gives the same if a retry applies it twice.
  const update = {
    $addToSet: { samples: { at: new Date(at), value } },
    $min: { low: value },
    $max: { high: value },
  };
  writer.update({ tag, start: new Date(Math.floor(at / span) * span) }, update, { upsert: true });
}

/** @type {(settings: Settings) => number} */
function wantedSpan(settings) {
  const span = /^([1-9]\d*)([smhd])$/.exec(settings.span ?? "1h");
  if (span === null) {
    throw new Problem("config_invalid", 'Expected a span such as "15m"', { field: "span" });
  }
  return Number(span[1]) * MILLISECONDS[span[2]];
}
