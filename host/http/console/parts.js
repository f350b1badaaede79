// The parts that screens are made of.

import { Part, h } from "./dom.js";
import { stringify } from "./json.js";
import { count, moment, t } from "./words.js";

/** @import { Child, Schemas } from "./types.js" */

/** A browser is slow to lay more than this out. */
const MOST_CHARACTERS = 50_000;

/**
 * A part of the address, in which each value is one escaped segment.
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export const address = (parts, ...values) =>
  String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/** @type {(title: string, ...actions: Child[]) => Part} */
export const heading = (title, ...actions) =>
  h("div.row", null, h("h1.grow", { tabindex: -1 }, breakable(title)), actions);

/** A long name breaks after its punctuation, and within a word only if it must.
 * @type {(text: string) => Child} */
export const breakable = (text) =>
  text.split(/(?<=[/_@.])/).map((piece, at) => [at > 0 && h("wbr"), piece]);

/** @type {(title: Child, ...children: Child[]) => Part} */
export const card = (title, ...children) =>
  h(
    "section.card",
    null,
    typeof title === "string" ? h("h2", null, breakable(title)) : title,
    children,
  );

/** @type {(key: string, part: Part) => Part} */
export const keyed = (key, { tag, attributes, children }) =>
  new Part(tag, { ...attributes, key }, children);

/** @type {(...children: Child[]) => Part} */
export const row = (...children) => h("div.row", null, children);

/** @type {(...children: Child[]) => Part} */
export const soft = (...children) => h("p.soft", null, children);

/** @type {(title: string, text: string, action?: Child) => Part} */
export const empty = (title, text, action) =>
  h("section.card.empty", null, h("h2", null, title), h("p", null, text), action);

/** @type {(text: Child, route: string, classes?: string) => Part} */
export const link = (text, route, classes = "") => h(`a.${classes}`, { href: `#${route}` }, text);

/** @type {(text: string, tone?: string) => Part} */
export const badge = (text, tone = "") => h(`span.badge.${tone}`, null, text);

/** @type {(text: Child, tone?: string) => Part} */
export const notice = (text, tone = "good") => h(`div.notice.${tone}`, null, h("p", null, text));

/** @type {(text: string) => Part} */
export const working = (text) => h("p.working", { role: "status" }, text);

/** @type {(instant: string | number) => Part} */
export const time = (instant) =>
  h("time", { datetime: new Date(instant).toISOString() }, moment(instant));

/**
 * On a narrow screen each row becomes a block, and each cell has its column's name beside it.
 * @template T
 * @param {T[]} items
 * @param {(item: T, at: number) => string | number} keyOf
 * @param {Record<string, (item: T) => Child>} columns The one without a name holds buttons.
 */
export function table(items, keyOf, columns) {
  const all = Object.entries(columns);
  const head = all.map(([name]) => h("th", { scope: "col" }, name || unseen(t("Actions"))));
  /** @param {T} item */
  const cells = (item) =>
    all.map(([name, cell]) => h("td", { "data-label": name || null }, h("div", null, cell(item))));
  const rows = items.map((item, at) => h("tr", { key: keyOf(item, at) }, cells(item)));
  return (
    items.length > 0 &&
    h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, rows))
  );
}

/** For those who hear the page.
 * @type {(text: string) => Part} */
export const unseen = (text) => h("span.unseen", null, text);

/** @type {(values: Record<string, Child>, classes?: string) => Part} */
export const figures = (values, classes = "") =>
  h(
    `dl.figures.${classes}`,
    null,
    Object.entries(values).map(
      ([name, value]) =>
        value !== false && h("div", null, h("dt", null, name), h("dd", null, value || "–")),
    ),
  );

/**
 * One value in full, or several with a line each.
 * @param {unknown[]} values
 */
export function json(...values) {
  const text = values.map((value) => stringify(value, values.length > 1 ? 0 : 2)).join("\n");
  const more = text.length - MOST_CHARACTERS;
  const rest = more > 0 && `\n${t("… and {count} more characters", { count: count(more) })}`;
  return h("pre", { tabindex: 0 }, text.slice(0, MOST_CHARACTERS), rest);
}

/** The start of a value, on one line.
 * @type {(value: unknown) => Part} */
export const brief = (value) => h("code.clip", null, stringify(value).slice(0, 200) || "–");

/**
 * What the server says of a job or an application.
 * @param {{ enabled: boolean, health: Schemas["Verdict"] }} status
 * @returns {[string, string]} A word and its tone.
 */
export function verdict({ enabled, health }) {
  if (health.state === "wrong") {
    return [t("wrong"), "bad"];
  }
  if (!enabled) {
    return [t("paused"), "warn"];
  }
  return health.state === "working" ? [t("working"), "good"] : [t("not checked"), ""];
}

/** The last hour by the minute, and the last minute in figures.
 * @param {Schemas["Rate"]} rate */
export function chart({ last_hour: minutes, last_minute: latest }) {
  // The present minute has not ended, and would look like a fall.
  const rates = [...minutes.slice(0, -1), latest];
  const top = Math.max(1, ...rates);
  const step = 100 / Math.max(1, rates.length - 1);
  const points = rates.map((rate, at) => `${at * step},${20 - (20 * rate) / top}`).join(" ");
  const drawing = h(
    "svg",
    { viewBox: "0 0 100 20", preserveAspectRatio: "none", "aria-hidden": true },
    h("polygon", { points: `0,20 ${points} 100,20` }),
    h("polyline", { points }),
  );
  return h("span.chart", null, drawing, count(latest));
}
