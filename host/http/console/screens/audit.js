// The record of changes.

import { button, go } from "../action.js";
import { call, queryOf } from "../api.js";
import { h } from "../dom.js";
import { Form } from "../form.js";
import { watch } from "../live.js";
import { breakable, card, empty, heading, link, row, table, time } from "../parts.js";
import { beforeAndAfter } from "../plan.js";
import { t } from "../words.js";

/** @import { Screen } from "../types.js" */

const PAGE = 50;

/** @type {Screen} */
export async function audit({ query, signal }) {
  const { who, action, subject, since, until, before } = Object.fromEntries(query);
  const filter = { who, action, subject, since, until };
  const live = await watch(signal, () =>
    call("get", "/v1/audit", { query: { ...filter, before, limit: PAGE }, exact: true }),
  );
  /** @param {"who" | "action" | "subject"} key */
  const seen = (key) => [...new Set(live.value.entries.map((entry) => entry[key]))];
  const form = new Form(filter, () => ({
    fields: [
      { key: "who", label: t("Who"), suggestions: seen("who") },
      { key: "action", label: t("Action"), suggestions: seen("action") },
      { key: "subject", label: t("Subject"), suggestions: seen("subject") },
      { key: "since", label: t("Since"), kind: "time" },
      { key: "until", label: t("Until"), kind: "time" },
    ],
  }));
  return () => {
    const { entries, next } = live.value;
    const search = button(
      t("Search"),
      async () => go(`audit?${queryOf(form.keys())}`),
      "primary.submit",
    );
    const list = table(entries, ({ id }) => id, {
      [t("When")]: (own) => time(own.at),
      [t("Who")]: (own) => own.who,
      [t("Action")]: (own) => h("code.whole", null, own.action),
      [t("Subject")]: (own) => breakable(own.subject),
      [t("Change")]: beforeAndAfter,
    });
    const pages = row(
      before && link(t("Newest"), `audit?${queryOf(filter)}`, "button"),
      next && link(t("Older"), `audit?${queryOf({ ...filter, before: next })}`, "button"),
    );
    return [
      heading(t("Audit")),
      h(
        "form.card.filters",
        null,
        form.fields(),
        row(search, query.size > 0 && link(t("Clear"), "audit", "button")),
      ),
      list ? card(null, list, pages) : empty(t("No changes"), t("None matches, or none is older.")),
    ];
  };
}
