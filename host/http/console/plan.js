// What a change of the configuration does, or would do.

import { h } from "./dom.js";
import { Form } from "./form.js";
import { isTable, only, stringify, tableOf } from "./json.js";
import { json, soft } from "./parts.js";
import { t } from "./words.js";

/** @import { Child, Schemas } from "./types.js" */

/** @type {(changes: Schemas["ItemChange"][]) => Child[]} */
export const consequences = (changes) =>
  changes.flatMap((change) => change.consequences).map(Form.foresee);

/**
 * What is added, changed, renamed and removed.
 * @param {Schemas["ItemChange"][]} changes
 * @returns {Child}
 */
export function listOf(changes) {
  /** @type {Record<string, string>} */
  const words = {
    added: t("Adds"),
    changed: t("Changes"),
    renamed: t("Renames"),
    removed: t("Removes"),
    connection: t("the connection"),
    application: t("the application"),
    mirror: t("the mirror"),
    collector: t("the collector"),
    delivery: t("the delivery"),
    webhook: t("the webhook"),
  };
  const items = changes.map(
    ({ change, kind, name, former_name: formerName, keys, before, after }) =>
      h(
        "li",
        null,
        `${words[change]} ${words[kind]} `,
        h("strong", null, formerName && `${formerName} → `, name),
        keys.length > 0 && [": ", h("code", null, keys.join(", "))],
        beforeAndAfter({ before, after }),
      ),
  );
  const following = consequences(changes);
  return [
    h("ul", null, items),
    following.length > 0 && [h("h3", null, t("Afterwards")), following],
  ];
}

/** The changes of a dry run, and the warnings that are not among their consequences.
 * @type {(applied: Pick<Schemas["Applied"], "changes" | "warnings">) => Child} */
export function planOf({ changes, warnings }) {
  const listed = new Set(
    changes.flatMap((change) => change.consequences).map(({ message }) => message),
  );
  return [
    changes.length > 0 ? listOf(changes) : soft(t("It changes nothing.")),
    warnings.filter(({ message }) => !listed.has(message)).map(Form.foresee),
  ];
}

/** Of two tables, only the keys that differ.
 * @type {(values: { before?: unknown, after?: unknown }) => Child} */
export function beforeAndAfter({ before, after }) {
  /** @param {string} key */
  const differs = (key) => stringify(tableOf(before)[key]) !== stringify(tableOf(after)[key]);
  /** @type {(title: string, value: unknown) => Child} */
  const side = (title, value) =>
    value != null && [h("small", null, title), json(isTable(value) ? only(value, differs) : value)];
  return (
    (before ?? after) != null &&
    h(
      "details",
      null,
      h("summary", null, t("Show")),
      side(t("Before"), before),
      side(t("After"), after),
    )
  );
}
