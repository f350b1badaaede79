// Each kind of field: its control, and the way between a saved value and the control's text.

import { Refusal } from "./api.js";
import { h } from "./dom.js";
import { choiceOf, namesOf, parse, stringify, textOf } from "./json.js";
import { t } from "./words.js";

/** @import { Child, Field } from "./types.js" */
/**
 * @typedef {object} State
 * @property {string} id
 * @property {string} text
 * @property {boolean} isFixed
 * @property {boolean} isInvalid
 * @property {Child} notes
 * @property {(text: string) => void} edit
 */
/** @typedef {{ currentTarget: HTMLInputElement }} Input */

/** JSON that is longer than this gets a line for each key. */
const LINE = 100;

/**
 * @param {Field} field
 * @param {unknown} value
 * @returns {string}
 */
export function spell({ kind, preset, choices = [] }, value) {
  const given = textOf(value).trim() === "" ? preset : value;
  switch (kind) {
    case "flag":
      return String(choiceOf(given) === "true");
    case "choice": {
      const exact = choices.find(([own]) => textOf(own) === textOf(given));
      const found = exact ?? choices.find(([own]) => choiceOf(own) === choiceOf(given));
      return textOf(found ? found[0] : given);
    }
    case "several":
      return [...new Set(namesOf(value))].toSorted().join(",");
    case "time":
      return localTime(textOf(value));
    case "json":
    case "code": {
      const isText = value == null || (kind === "code" && typeof value === "string");
      const indent = stringify(value).length > LINE ? 2 : 0;
      // A control gives every end of a line as one character.
      return (isText ? textOf(value) : stringify(value, indent)).replaceAll(/\r\n?/g, "\n");
    }
    default:
      return (Array.isArray(value) ? value.map(textOf).join(", ") : textOf(value)).replaceAll(
        /\r\n?/g,
        "\n",
      );
  }
}

/**
 * @param {Field} field
 * @param {string} text
 * @returns {unknown}
 */
export function valueOf({ kind, key, choices = [] }, text) {
  if (text === "" || (text.trim() === "" && kind !== "password")) {
    return undefined;
  }
  switch (kind) {
    case "flag":
      return text === "true";
    case "choice":
      return choices.find(([own]) => textOf(own) === text)?.[0] ?? text;
    case "several":
      return text.split(",");
    case "time":
      return new Date(text).toISOString();
    case "number":
      // The server explains what is no number.
      return /^\s*-?(0|[1-9]\d*)(\.\d+)?\s*$/.test(text) ? parse(text) : text;
    case "json":
      try {
        return parse(text);
      } catch (error) {
        throw new Refusal({
          code: "config_invalid",
          message: t("This is not valid JSON"),
          hint: t("Keys and text stand in straight double quotes, with commas between them."),
          field: key,
          details: { cause: String(error) },
        });
      }
    default:
      return text;
  }
}

/** As `datetime-local` spells it.
 * @param {string} instant */
function localTime(instant) {
  const date = new Date(instant);
  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * 60_000);
  return Number.isNaN(date.getTime()) ? "" : shifted.toISOString().slice(0, 16);
}

/** @type {(field: Field, state: State) => Child} */
export function control(field, state) {
  const { kind = "text", label, help } = field;
  const { id } = state;
  const notes = h("div.notes", { id: `${id}-note` }, help && h("small", null, help), state.notes);
  const common = {
    id,
    "aria-describedby": `${id}-note`,
    "aria-invalid": state.isInvalid,
    disabled: state.isFixed,
  };
  if (kind === "several") {
    const attributes = { ...common, key: id, tabindex: -1 };
    return h(
      "fieldset.field.wide",
      attributes,
      h("legend", null, label),
      boxes(field, state),
      notes,
    );
  }
  const name = h("label", { for: id }, label);
  const own = input(field, state, common);
  const classes = kind === "flag" ? "flag" : kind === "code" || kind === "json" ? "wide" : "";
  return h(`div.field.${classes}`, { key: id }, kind === "flag" ? [own, name] : [name, own], notes);
}

/** @type {(field: Field, state: State, common: Record<string, unknown>) => Child} */
function input({ kind, choices = [], suggestions, preset }, { id, text, edit, isFixed }, common) {
  /** @param {Input} event */
  const oninput = ({ currentTarget: own }) =>
    edit(kind === "flag" ? String(own.checked) : own.value);
  if (kind === "flag") {
    return h("input", { ...common, type: "checkbox", checked: text === "true", oninput });
  }
  if (kind === "choice") {
    const options = new Map(choices.map(([value, name]) => [textOf(value), name]));
    const all = [...options, ...(options.has(text) ? [] : [[text, text || "–"]])];
    const parts = all.map(([value, name]) => h("option", { key: value, value }, name));
    return h("select", { ...common, value: text, oninput }, parts);
  }
  // Text that cannot be changed can still be selected.
  const typed = { ...common, disabled: false, readonly: isFixed, spellcheck: "false", oninput };
  if (kind === "code" || kind === "json" || text.includes("\n")) {
    const rows = Math.min(14, Math.max(2, text.split("\n").length));
    return h("textarea", { ...typed, rows, value: text });
  }
  const list = suggestions?.length ? `${id}-list` : null;
  return [
    h("input", {
      ...typed,
      type: kind === "time" ? "datetime-local" : kind === "password" ? kind : "text",
      autocomplete: kind === "password" ? "new-password" : "off",
      placeholder: textOf(preset) || null,
      list,
      value: text,
    }),
    list &&
      h(
        "datalist",
        { id: list },
        suggestions?.map((value) => h("option", { value })),
      ),
  ];
}

/** One that is ticked has its box even if it is no longer among the choices.
 * @type {(field: Field, state: State) => Child} */
function boxes({ choices = [] }, { text, edit }) {
  const ticked = namesOf(text);
  const names = new Map(choices.map(([value, name]) => [textOf(value), name]));
  /** @param {string} value */
  const box = (value) => {
    const others = ticked.filter((own) => own !== value);
    /** @param {Input} event */
    const oninput = ({ currentTarget: own }) =>
      edit((own.checked ? [...others, value] : others).toSorted().join(","));
    const own = h("input", { type: "checkbox", checked: ticked.includes(value), oninput });
    return h("label", { key: value }, own, names.get(value) ?? value);
  };
  return h("div.boxes", null, [...new Set([...names.keys(), ...ticked])].map(box));
}
