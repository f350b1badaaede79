// State that follows the server. A screen is a function of it, and is drawn again whenever it changes.

import { problemsOf, session } from "./api.js";

/** @import { Problem } from "./types.js" */

/** How often the server is asked, and how long an answer may be overdue, in milliseconds. */
const PERIOD = 2000;
const OVERDUE = 3000;

/** How long a `Memo` keeps a failure. */
const FAILURE = 10_000;

/** @type {Set<Live<unknown>>} */
const watched = new Set();

let isDue = false;

/** Has the page drawn again, once for all that changes in this moment. */
export function redraw() {
  if (!isDue) {
    isDue = true;
    queueMicrotask(() => {
      isDue = false;
      dispatchEvent(new Event("redraw"));
    });
  }
}

/** Asks for all that is watched at once, as after a change. */
export const refresh = () => Promise.all([...watched].map((live) => live.refresh()));

/** The oldest of what is shown and may no longer be true. */
export const stalest = () =>
  [...watched]
    .filter((live) => live.isStale)
    .toSorted((a, b) => a.at - b.at)
    .at(0);

/** @template T */
export class Live {
  #load;
  #maxAge;
  /** Numbers the requests, so that a late answer never replaces a newer one. */
  #asked = 0;
  #shown = 0;

  /**
   * @param {T} value
   * @param {() => Promise<T>} load
   * @param {number} maxAge
   */
  constructor(value, load, maxAge) {
    this.#load = load;
    this.#maxAge = maxAge;
    this.value = value;
    /** When the server was asked for that. */
    this.at = Date.now();
    /** @type {Problem | null} Why the last request brought nothing. */
    this.problem = null;
  }

  get isStale() {
    return this.problem !== null || Date.now() - this.at > this.#maxAge;
  }

  async refresh() {
    const turn = ++this.#asked;
    const outcome = await this.#load().then(
      (value) => ({ value, at: Date.now(), problem: null }),
      (thrown) => ({ problem: problemsOf(thrown)[0] }),
    );
    if (turn > this.#shown) {
      this.#shown = turn;
      Object.assign(this, outcome);
      redraw();
    }
  }
}

/**
 * Loads something now, and then again and again until `signal` ends its screen.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {number} [period] For a request that may take as long as this.
 */
export async function watch(signal, load, period = PERIOD) {
  const live = new Live(await load(), load, 2 * period + OVERDUE - PERIOD);
  const repeat = async () => {
    if (!signal.aborted) {
      await (session.caller && live.refresh());
      setTimeout(repeat, period);
    }
  };
  if (!signal.aborted) {
    watched.add(live);
    signal.addEventListener("abort", () => watched.delete(live));
    setTimeout(repeat, period);
  }
  return live;
}

/**
 * What is loaded once for each key, when a view first asks for it. A failure is kept only for a while.
 * @template T
 */
export class Memo {
  #load;
  /** @type {Map<string, { promise: Promise<void>, value?: T, problem?: Problem }>} */
  #entries = new Map();

  /** @param {(key: string) => Promise<T>} load */
  constructor(load) {
    this.#load = load;
  }

  /** It has neither a value nor a problem while it loads.
   * @param {string} key */
  get(key) {
    const known = this.#entries.get(key);
    if (known) {
      return known;
    }
    const promise = this.#load(key).then(
      (value) => void Object.assign(entry, { value }),
      (thrown) => {
        entry.problem = problemsOf(thrown)[0];
        setTimeout(() => this.#entries.delete(key), FAILURE);
      },
    );
    /** @type {{ promise: Promise<void>, value?: T, problem?: Problem }} */
    const entry = { promise: promise.then(redraw) };
    this.#entries.set(key, entry);
    return entry;
  }
}
