// A plugin's settings, as fields.

import { call } from "./api.js";
import { mistake } from "./form.js";
import { isTable, only, tableOf, textOf, valueAt, withValue } from "./json.js";
import { Memo } from "./live.js";
import { language, t } from "./words.js";

/** @import { Field, Keys } from "./types.js" */

export const BUILT_IN = "mongodb";

/** Each plugin's description, by `name` or `name@version`. */
export const descriptions = () =>
  new Memo((plugin) => call("get", "/v1/plugins/{plugin}", { path: { plugin }, exact: true }));

/**
 * The fields that a JSON Schema describes.
 * @param {unknown} schema
 * @returns {Field[]}
 */
export function fieldsOf(schema) {
  return Object.entries(tableOf(tableOf(schema).properties)).map(([key, described]) => {
    const property = { ...tableOf(described), ...tableOf(tableOf(described)[`x-${language()}`]) };
    return {
      key,
      label: textOf(property.title) || key,
      help: textOf(property.description),
      preset: property.default,
      ...kindOf(property),
    };
  });
}

/** @type {(property: Keys) => Pick<Field, "kind" | "choices">} */
function kindOf(property) {
  const types = [property.type].flat();
  if (Array.isArray(property.enum)) {
    const values = property.default === undefined ? [undefined, ...property.enum] : property.enum;
    /** @param {unknown} value */
    const label = (value) => textOf(valueAt(property, ["x-labels", textOf(value)]) ?? value) || "–";
    return { kind: "choice", choices: values.map((value) => [value, label(value)]) };
  }
  if (types.includes("string")) {
    return { kind: property.contentMediaType ? "code" : "text" };
  }
  if (types.includes("boolean")) {
    return { kind: types.length === 1 ? "flag" : "json" };
  }
  return { kind: types.includes("number") || types.includes("integer") ? "number" : "json" };
}

/**
 * A field for each setting that the schema describes, and one JSON object for any others.
 * @param {unknown} schema
 * @param {object} place
 * @param {string} place.prefix What a problem has before a setting's key.
 * @param {string[]} place.reserved The keys beside the settings, which are not the plugin's.
 * @param {(keys: Keys) => Keys} place.read The table that holds them.
 * @param {(keys: Keys, table: Keys) => Keys} place.write
 * @param {Keys} base
 * @returns {Field[]}
 */
export function settings(schema, { prefix, reserved, read, write }, base) {
  const described = fieldsOf(schema).filter(({ key }) => !reserved.includes(key));
  /** @param {string} key */
  const isFree = (key) => !reserved.includes(key) && described.every((own) => own.key !== key);
  /** @type {Field} */
  const free = {
    key: `${prefix}(settings)`,
    label:
      described.length > 0
        ? t("Other settings, as a JSON object")
        : t("Settings, as a JSON object"),
    kind: "json",
    covers: (key) => key.startsWith(prefix) && isFree(key.slice(prefix.length).split(".")[0]),
    read: (keys) => {
      const own = only(read(keys), isFree);
      return Object.keys(own).length > 0 ? own : undefined;
    },
    write: (keys, value = {}) => {
      if (!isTable(value)) {
        throw mistake(free.key, t("This must be a JSON object"));
      }
      const taken = Object.keys(value).find((key) => !isFree(key));
      if (taken !== undefined) {
        throw mistake(free.key, t("“{key}” has a field of its own; set it there", { key: taken }));
      }
      return write(keys, { ...only(read(keys), (key) => !isFree(key)), ...value });
    },
  };
  const isClosed = tableOf(schema).additionalProperties === false && !free.read?.(base);
  /** @type {Field[]} */
  const own = described.map((field) => ({
    ...field,
    key: prefix + field.key,
    read: (keys) => valueAt(read(keys), [field.key]),
    write: (keys, value) => write(keys, withValue(read(keys), [field.key], value)),
  }));
  return isClosed ? own : [...own, free];
}
