// How each database mirror is doing, on one line, and what an operator can do about it.

import { h } from "../dom.js";
import { address, badge, breakable, keyed, link, row, table, verdict } from "../parts.js";
import { problem } from "../problem.js";
import { age, count, span, t } from "../words.js";
import { pauseButton } from "./job-state.js";
import { outcome, verifyButtons } from "./verification.js";

/** @import { Child, Problem, Schemas } from "../types.js" */
/** @typedef {Schemas["ApplicationStatus"] & { mirror: Schemas["MirrorStatus"] }} Mirror */

/** @type {(statuses: Schemas["ApplicationStatus"][]) => Mirror[]} */
export const mirrorsAmong = (statuses) =>
  statuses.flatMap((status) => (status.mirror ? [{ ...status, mirror: status.mirror }] : []));

/** @param {{ name: string }} mirror */
export const mirrorLink = ({ name }) => link(breakable(name), address`mirror/${name}`);

/** @param {Mirror[]} mirrors */
export const mirrorLines = (mirrors) =>
  table(mirrors, ({ name }) => name, {
    [t("Mirror")]: ({ name, mirror: { from, to, origin } }) => [
      h("p", null, mirrorLink({ name })),
      h("small", null, breakable(`${from} → ${to}`), origin && ` · ${origin}`),
    ],
    [t("State")]: (status) => badge(...verdict(status)),
    [t("Progress")]: ({ mirror }) => progress(mirror),
    [t("Lag")]: ({ mirror }) => (mirror.lag_seconds == null ? "–" : span(mirror.lag_seconds)),
    [t("Last verification")]: ({ mirror: { verification: last } }) =>
      last
        ? [outcome(last), " ", h("small", null, t("{time} ago", { time: age(last.started_at) }))]
        : t("Never"),
    "": ({ name: application, mirror }) =>
      row(verifyButtons({ application }), pauseButton({ application }, mirror.phase !== "paused")),
  });

/** @type {(mirror: Schemas["MirrorStatus"]) => Child} */
function progress({ phase, collections, copied, total: estimate, seconds_left: left }) {
  const total = Math.max(copied, estimate);
  const facts = { count: count(collections), copied: count(copied), total: count(total) };
  /** @type {Record<string, string>} */
  const phases = {
    starting: t("Starting"),
    copying: t("Copying: {copied} of about {total} documents", facts),
    recopying: t("Copying again: {copied} of about {total} documents", facts),
    following: t("Following {count} collection(s)", facts),
    paused: t("Paused"),
  };
  return [
    h("p", null, phases[phase]),
    phase.endsWith("copying") && [
      h("progress", { max: total, value: copied, "aria-label": t("Progress") }),
      left != null && h("small", null, t("About {time} left", { time: span(left) })),
    ],
  ];
}

/** What is wrong with a mirror, and then its warnings: each once, with its tone.
 * @type {(status: Mirror) => [Problem, string][]} */
export function mirrorProblems({ health, collectors, deliveries, mirror }) {
  const wrong = [health, ...[...collectors, ...deliveries].map((job) => job.health)];
  const all = [...wrong.flatMap((own) => own.problem ?? []), ...mirror.stopped];
  const warnings = [
    ...mirror.uncovered,
    ...collectors.flatMap((job) => job.last_run?.warnings ?? []),
  ];
  const byMessage = Map.groupBy([...all, ...warnings], ({ message }) => message);
  return [...byMessage.values()].map(([found]) => [found, all.includes(found) ? "bad" : "warn"]);
}

/** @type {(status: Mirror) => Child} */
export const mirrorNotices = (status) =>
  mirrorProblems(status).map(([found, tone]) =>
    keyed(
      `${status.name} ${found.message}`,
      problem(found, tone, { application: status.name }, mirrorLink(status)),
    ),
  );
