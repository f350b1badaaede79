// How a failure reaches the host.

/** @import { Problem as Lowered } from "eclusa:connector/types@1.2.0" */

// The most characters of an error's text, so that its line fits into the host's problem too.
const MAX_TEXT = 400;

/**
 * Throw it to reject one message, to refuse the settings, or to fail a collector's run. Anything
 * else that is thrown is reported as a crash.
 */
export class Problem extends Error {
  /**
   * @param {string} code A stable name in snake case.
   * @param {string} message
   * @param {{ hint?: string, field?: string, details?: object }} [more] What to do about it, the
   *   setting at fault, and facts for programs.
   */
  constructor(code, message, { hint, field, details = {} } = {}) {
    super(message);
    const text = (/** @type {unknown} */ value) => String(value).toWellFormed();
    /** @type {Lowered} An import of the host throws its problem under the same name. */
    this.payload = {
      code: text(code),
      message: text(message),
      hint: hint && text(hint),
      field: field && text(field),
      details: JSON.stringify(details),
    };
  }
}

/**
 * The problem in what was thrown. Anything else is thrown again.
 * @type {(thrown: any) => Lowered}
 */
export function lowered(thrown) {
  if (!isProblem(thrown)) {
    throw thrown;
  }
  return thrown.payload;
}

/**
 * The error of an export's result, for whatever was thrown.
 * @type {(thrown: any) => Lowered}
 */
export function reported(thrown) {
  if (isProblem(thrown)) {
    return thrown.payload;
  }
  const text = String(thrown);
  const start = text.length > MAX_TEXT ? `${text.slice(0, MAX_TEXT)}…` : text;
  const place = lastOwnLine(String(thrown?.stack));
  const message = place ? `${start} at ${place}` : start;
  return { code: "plugin_trapped", message: message.toWellFormed(), details: "" };
}

/** @type {(thrown: any) => boolean} */
const isProblem = (thrown) =>
  typeof thrown?.payload?.code === "string" && typeof thrown.payload.details === "string";

/** @type {(stack: string) => string | undefined} */
function lastOwnLine(stack) {
  // `bundle.js` makes this table.
  const sources = Reflect.get(globalThis, "eclusaSourceLines");
  const frames = [...stack.matchAll(/exports\.js:(\d+):/g)];
  return frames.map(([, line]) => sources[line]).find(Boolean);
}
