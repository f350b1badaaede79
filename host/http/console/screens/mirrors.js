// Each database mirror, and then each collector that feeds a mirror or was verified.

import { may } from "../api.js";
import { h } from "../dom.js";
import { feedsMirror, jobLink, loadAll, routesOf, statusOf } from "../jobs.js";
import { watch } from "../live.js";
import { badge, card, empty, heading, keyed, link, verdict } from "../parts.js";
import { t } from "../words.js";
import { mirrorLines, mirrorNotices, mirrorsAmong } from "./mirror-state.js";
import { loadVerification, verification } from "./verification.js";

/** @import { Screen } from "../types.js" */

/** @type {Screen} */
export async function mirrors({ signal }) {
  const live = await watch(signal, async () => {
    const { jobs, statuses } = await loadAll();
    const all = jobs.flatMap((job) => {
      const status = statusOf(statuses, job);
      const isWanted =
        status && "checkpoints" in status && (feedsMirror(job, jobs) || status.verification);
      return isWanted ? [{ job, status }] : [];
    });
    const collectors = await Promise.all(
      all.map(async (own) => ({ ...own, found: await loadVerification(own.job) })),
    );
    return { databases: mirrorsAmong(statuses), collectors };
  });
  return () => {
    const { databases, collectors } = live.value;
    const isEmpty = databases.length + collectors.length === 0;
    const add = may("admin") && link(t("Add a mirror"), "mirror", "button.primary");
    return [
      heading(t("Mirrors"), !isEmpty && add),
      isEmpty && empty(t("No mirrors"), t("A mirror keeps an exact copy of a database."), add),
      databases.length > 0 &&
        card(t("Databases"), mirrorLines(databases), databases.map(mirrorNotices)),
      collectors.map(({ job, status, found }) => {
        const title = [
          h("h2", null, jobLink(job)),
          badge(...verdict(status)),
          h("small.grow", null, `→ ${routesOf(job).join(", ")}`),
        ];
        return keyed(job.name, verification(job, found, title));
      }),
    ];
  };
}
