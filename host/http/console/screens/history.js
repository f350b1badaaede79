// An application's revisions, and the way back to each.

import { button } from "../action.js";
import { call, may } from "../api.js";
import { restore } from "../actions/applications.js";
import { h } from "../dom.js";
import { watch } from "../live.js";
import { badge, card, heading, keyed, row, time } from "../parts.js";
import { listOf } from "../plan.js";
import { t } from "../words.js";

/** @import { Child, Schemas, Screen } from "../types.js" */

/** @type {Screen} */
export async function revisions({ parts: [application], signal }) {
  const live = await watch(signal, () =>
    call("get", "/v1/applications/{application}/history", { path: { application }, exact: true }),
  );
  /** @type {(revision: Schemas["Revision"], index: number) => Child} */
  const revision = ({ number, at, who, restores, changes }, index) => {
    const goBack = () => restore(application, { to: number });
    const title = row(
      h("h2", null, t("Revision {number}", { number })),
      index === 0 && badge(t("In use"), "good"),
      restores != null && badge(t("a rollback to {number}", { number: restores }), "warn"),
      h("small.grow", null, time(at), who && ` · ${who}`),
      index > 0 && may("admin") && button(t("Roll back to this"), goBack, "", { application }),
    );
    return keyed(String(number), card(title, listOf(changes)));
  };
  return () => [
    heading(t("History of {name}", { name: application })),
    live.value.revisions.map(revision),
  ];
}
