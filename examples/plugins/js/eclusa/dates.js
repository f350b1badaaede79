// Dates in a time zone. The engine has no `Intl` and knows only UTC, so the host is asked.

import { callTime, parseDate as parseOnHost } from "eclusa:connector/runtime@1.2.0";

const DAY = 86_400_000;

/**
 * The time of a delivery's or a transformer's call. It is the same when that is repeated.
 * @type {() => Date}
 */
export const now = () => new Date(Number(callTime()));

/**
 * Reads text by a pattern of `strftime`, such as `%d/%m/%Y %H:%M`. Text with no offset is in `zone`.
 * @type {(text: string, pattern: string, zone: string) => Date}
 */
export const parseDate = (text, pattern, zone) => new Date(Number(parseOnHost(text, pattern, zone)));

/**
 * An instant as the clocks of a zone show it, such as `2026-03-01T05:00:00.000-03:00`.
 * @type {(date: Date, zone: string) => string}
 */
export function localTime(date, zone) {
  const second = Math.floor(date.getTime() / 1000) * 1000;
  /** @type {(clock: number) => number} */
  const offsetAt = (clock) => clock - parseDate(new Date(clock).toISOString().slice(0, 19), "%FT%T", zone).getTime();
  // The two differ near a change of the clocks. The host reads a repeated or a skipped time with the
  // earlier offset, so the greater offset applies exactly if it leads back to the same instant.
  const around = [offsetAt(second - DAY), offsetAt(second + DAY)];
  const greater = Math.max(...around);
  const offset = offsetAt(second + greater) === greater ? greater : Math.min(...around);
  const digits = new Date(Math.abs(offset)).toISOString().slice(11, 16);
  return new Date(date.getTime() + offset).toISOString().replace("Z", (offset < 0 ? "-" : "+") + digits);
}

/**
 * The engine would ignore the locale and the time zone that these methods are given.
 * @type {(prototype: any, name: string, instead: string) => void}
 */
function refuseLocale(prototype, name, instead) {
  const original = prototype[name];
  prototype[name] = function (/** @type {unknown[]} */ ...options) {
    if (options.some((option) => option !== undefined)) {
      throw new RangeError(`${name} takes no locale or time zone, since a plugin has no Intl. Use ${instead}`);
    }
    return original.call(this);
  };
}

for (const name of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) {
  refuseLocale(Date.prototype, name, "localTime(date, zone) from eclusa/index.js");
}
refuseLocale(Number.prototype, "toLocaleString", "toFixed and replace");
