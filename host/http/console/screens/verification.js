// The last verification of a collector or a database mirror.

import { button } from "../action.js";
import { call, ignoring, may } from "../api.js";
import { verify } from "../actions/collectors.js";
import { verifyMirror } from "../actions/mirrors.js";
import { h } from "../dom.js";
import { badge, brief, card, figures, row, soft, table, time } from "../parts.js";
import { problem } from "../problem.js";
import { count, t } from "../words.js";

/** @import { Child, Schemas } from "../types.js" */
/** @typedef {{ application: string, job?: string }} Verified A mirror has no `job`. */

/** The one that runs, or else the last.
 * @param {Verified} verified */
export const loadVerification = ({ application, job }) =>
  (job
    ? call("get", "/v1/applications/{application}/collectors/{job}/verify", {
        path: { application, job },
        exact: true,
      })
    : call("get", "/v1/mirrors/{application}/verify", { path: { application }, exact: true })
  ).catch(ignoring("not_found"));

/** @param {Verified} verified */
export function verifyButtons(verified) {
  const { application, job } = verified;
  /** @param {boolean} repair */
  const start = (repair) =>
    job ? verify({ application, job }, { repair }) : verifyMirror(verified, { repair });
  return (
    may("operate") && [
      button(t("Verify"), () => start(false), "", verified),
      button(t("Repair"), () => start(true), "", verified),
    ]
  );
}

/**
 * @param {Verified} verified
 * @param {Schemas["Verification"] | undefined} found
 * @param {Child} title
 */
export const verification = (verified, found, title) =>
  card(
    row(title, found?.state !== "running" && verifyButtons(verified)),
    found ? result(verified, found) : soft(t("It has never been verified.")),
  );

/** @param {Schemas["Verification"]} found */
export function outcome({ state }) {
  /** @type {Record<string, [string, string]>} */
  const states = {
    running: [t("running"), ""],
    agrees: [t("agreed"), "good"],
    repaired: [t("repaired"), "good"],
    differs: [t("differed"), "bad"],
    failed: [t("failed"), "bad"],
  };
  return badge(...states[state]);
}

/** @type {(verified: Verified, found: Schemas["Verification"]) => Child} */
function result(verified, found) {
  /** @type {Record<string, string>} */
  const kinds = { missing: t("Missing"), different: t("Different"), extra: t("Extra") };
  const progress = { max: found.total, value: found.checked, "aria-label": t("Checked") };
  return [
    figures({
      [t("Last verification")]: outcome(found),
      [t("Started")]: time(found.started_at),
      [t("Checked")]: count(found.checked),
      [kinds.missing]: count(found.missing),
      [kinds.different]: count(found.different),
      [kinds.extra]: count(found.extra),
      [t("Repaired")]: count(found.repaired),
      [t("Still changing")]: count(found.waiting),
    }),
    found.state === "running" && Boolean(found.total) && h("progress", progress),
    found.problem && problem(found.problem, "bad", verified),
    found.warnings.map((warning) => problem(warning, "warn", verified)),
    table(found.examples, (_, at) => at, {
      [t("Document")]: (own) => brief(own.key),
      [verified.job ? t("Delivery") : t("Collection")]: (own) => own.collection ?? own.delivery,
      [t("Was")]: (own) => [
        kinds[own.kind],
        " ",
        h("code", null, own.fields.join(", ")),
        own.problem && problem(own.problem, "warn", verified),
      ],
    }),
  ];
}
