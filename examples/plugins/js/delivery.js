// A delivery that gathers readings into one document for each tag and span of time.

import { toBson } from "eclusa:connector/extended-json@1.2.0";

/** @import { Writer } from "eclusa:connector/mongodb@1.2.0" */
/** @import { Verdict } from "eclusa:connector/types@1.2.0" */

/** @type {Record<string, number>} */
const MILLISECONDS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

export const plugin = {
  describe: () => JSON.stringify({ name: "example", version: "1.0.0" }),
};

export const delivery = {
  /** @type {(job: string) => Verdict} */
  validate(job) {
    wantedSpan(job);
    return { warnings: [], traits: [], needs: "" };
  },

  /** @type {(job: string, messages: string, now: bigint, writer: Writer) => void} */
  deliver(job, messages, _now, writer) {
    const span = wantedSpan(job);
    for (const [message, line] of messages.split("\n").slice(0, -1).entries()) {
      const origin = { message, index: 0 };
      const { tag, value, at: text } = JSON.parse(line) ?? {};
      const at = Date.parse(text?.$date ?? text);
      if (tag === undefined || value === undefined || Number.isNaN(at)) {
        const cause = "A reading needs tag, value and the date at";
        writer.reject(origin, { code: "reading_invalid", message: cause, details: "" });
        continue;
      }
      const filter = { tag: { $eq: tag }, start: { $eq: date(Math.floor(at / span) * span) } };
      // Each of these operators gives the same if a retry applies it twice.
      const update = {
        $addToSet: { samples: { at: date(at), value } },
        $min: { low: value },
        $max: { high: value },
      };
      writer.update(toBson(JSON.stringify({ filter, update, upsert: true })), [origin]);
    }
  },
};

/** @type {(job: string) => number} */
function wantedSpan(job) {
  const span = /^([1-9]\d*)([smhd])$/.exec(JSON.parse(job).settings.span ?? "1h");
  if (span === null) {
    // What is thrown becomes the error of the result.
    throw { code: "config_invalid", message: 'Expected a span such as "15m"', field: "span" };
  }
  return Number(span[1]) * MILLISECONDS[span[2]];
}

/** @type {(milliseconds: number) => object} */
const date = (milliseconds) => ({ $date: { $numberLong: String(milliseconds) } });
