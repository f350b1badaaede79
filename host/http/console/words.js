// The console's own words. Problems come from the server in the same language.

import { PORTUGUESE } from "./pt-BR.js";

/** @returns {string} */
export const language = () =>
  localStorage.getItem("language") ?? (navigator.language.startsWith("pt") ? "pt-BR" : "en");

/** For dates and numbers: the browser's own region, if it speaks the language in use. */
export const locale = () =>
  navigator.language.startsWith(language().slice(0, 2)) ? navigator.language : language();

export const switchLanguage = () =>
  localStorage.setItem("language", language() === "en" ? "pt-BR" : "en");

/**
 * English text in the language in use, with each `{name}` filled in.
 * @param {string} english
 * @param {Record<string, unknown>} [values]
 * @returns {string}
 */
export function t(english, values = {}) {
  const text = language() === "en" ? english : (PORTUGUESE[english] ?? english);
  return text.replaceAll(/\{(\w+)\}/g, (_, name) => String(values[name]));
}

/** @param {number} number */
export const count = (number) =>
  number.toLocaleString(locale(), { maximumFractionDigits: number < 10 ? 1 : 0 });

/** @param {string | number} instant */
export const moment = (instant) =>
  new Date(instant).toLocaleString(locale(), { dateStyle: "short", timeStyle: "medium" });

/** How long ago.
 * @param {string | number} instant */
export const age = (instant) =>
  span(Math.max(0, (Date.now() - new Date(instant).getTime()) / 1000));

/** A length of time, in the largest unit that fits twice.
 * @param {number} seconds */
export function span(seconds) {
  const units = Object.entries({ day: 86_400, hour: 3600, minute: 60 });
  const [unit, size] = units.find(([, length]) => seconds >= 2 * length) ?? ["second", 1];
  return Math.floor(seconds / size).toLocaleString(locale(), { style: "unit", unit });
}
