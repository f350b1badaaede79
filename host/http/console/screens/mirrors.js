// Each mirror, and any other collector that was verified, with its last verification.

import { button } from "../action.js";
import { call, ignoring, may } from "../api.js";
import { verify } from "../actions/collectors.js";
import { h } from "../dom.js";
import { feedsMirror, jobLink, loadAll, routesOf, statusOf } from "../jobs.js";
import { watch } from "../live.js";
import {
  badge,
  brief,
  card,
  empty,
  figures,
  heading,
  keyed,
  row,
  soft,
  table,
  time,
  verdict,
} from "../parts.js";
import { problem } from "../problem.js";
import { count, t } from "../words.js";

/** @import { Child, JobPath, Schemas, Screen } from "../types.js" */

/** The one that runs, or else the last.
 * @param {JobPath} job */
export const loadVerification = ({ application, job }) =>
  call("get", "/v1/applications/{application}/collectors/{job}/verify", {
    path: { application, job },
    exact: true,
  }).catch(ignoring("not_found"));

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
    return Promise.all(
      all.map(async (own) => ({ ...own, found: await loadVerification(own.job) })),
    );
  });
  return () => [
    heading(t("Mirrors")),
    live.value.length === 0 &&
      empty(
        t("No mirrors"),
        t("A mirror is a collector that watches a collection, and a delivery in the mode Mirror."),
      ),
    live.value.map(({ job, status, found }) => {
      const title = [
        h("h2", null, jobLink(job)),
        badge(...verdict(status)),
        h("small.grow", null, `→ ${routesOf(job).join(", ")}`),
      ];
      return keyed(job.name, verification(job, found, title));
    }),
  ];
}

/**
 * @param {JobPath} job
 * @param {Schemas["Verification"] | undefined} found
 * @param {Child} title
 */
export function verification(job, found, title) {
  const buttons = may("operate") &&
    found?.state !== "running" && [
      button(t("Verify"), () => verify(job), "", job),
      button(t("Repair"), () => verify(job, { repair: true }), "", job),
    ];
  return card(
    row(title, buttons),
    found ? result(job, found) : soft(t("It has never been verified.")),
  );
}

/** @type {(job: JobPath, found: Schemas["Verification"]) => Child} */
function result(job, found) {
  /** @type {Record<string, [string, string]>} */
  const states = {
    running: [t("running"), ""],
    agrees: [t("agreed"), "good"],
    repaired: [t("repaired"), "good"],
    differs: [t("differed"), "bad"],
    failed: [t("failed"), "bad"],
  };
  /** @type {Record<string, string>} */
  const kinds = { missing: t("Missing"), different: t("Different"), extra: t("Extra") };
  const progress = { max: found.total, value: found.checked, "aria-label": t("Checked") };
  return [
    figures({
      [t("Last verification")]: badge(...states[found.state]),
      [t("Started")]: time(found.started_at),
      [t("Checked")]: count(found.checked),
      [kinds.missing]: count(found.missing),
      [kinds.different]: count(found.different),
      [kinds.extra]: count(found.extra),
      [t("Repaired")]: count(found.repaired),
      [t("Still changing")]: count(found.waiting),
    }),
    found.state === "running" && Boolean(found.total) && h("progress", progress),
    found.problem && problem(found.problem, "bad", job),
    found.warnings.map((warning) => problem(warning, "warn", job)),
    table(found.examples, (_, at) => at, {
      [t("Document")]: (own) => brief(own.key),
      [t("Delivery")]: (own) => own.delivery,
      [t("Was")]: (own) => [
        kinds[own.kind],
        " ",
        h("code", null, own.fields.join(", ")),
        own.problem && problem(own.problem, "warn", job),
      ],
    }),
  ];
}
