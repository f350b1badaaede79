// How a saved job is doing, and what an operator can do about it.

import { button } from "../action.js";
import { may } from "../api.js";
import { enable } from "../actions/applications.js";
import * as collectors from "../actions/collectors.js";
import { h } from "../dom.js";
import { messagesOf } from "../jobs.js";
import { tableOf } from "../json.js";
import {
  badge,
  brief,
  card,
  chart,
  figures,
  link,
  row,
  soft,
  table,
  time,
  verdict,
} from "../parts.js";
import { problem } from "../problem.js";
import { age, count, t } from "../words.js";

/** @import { Child, JobPath, Schemas, Section } from "../types.js" */

/** @type {(item: { application: string, section?: Section, job?: string }, isEnabled: boolean) => Child} */
export const pauseButton = (item, isEnabled) =>
  may("operate") && button(isEnabled ? t("Pause") : t("Resume"), () => enable(item, !isEnabled));

/** A count that leads to its messages.
 * @type {(job: string, status: Schemas["DeliveryStatus"], state: "pending" | "dead") => Child} */
export function backlog(job, status, state) {
  const text = count(status.backlog[state]);
  return status.backlog[state] > 0 && may("operate")
    ? link(text, messagesOf({ job, state }))
    : text;
}

/**
 * @param {JobPath & { section: Section }} job
 * @param {Schemas["CollectorStatus"] | Schemas["DeliveryStatus"]} status
 * @param {Schemas["ApplicationStatus"]} owner
 * @param {boolean} hasRoutes
 */
export function state(job, status, owner, hasRoutes) {
  const name = `${job.application}/${job.job}`;
  const subject = { ...job, connection: owner.connection };
  const isCollector = "checkpoints" in status;
  const run = isCollector ? status.last_run : null;
  const { problem: wrong, since } = status.health;
  const title = row(
    h("h2", null, t("State")),
    badge(...verdict(status)),
    h(
      "small.grow",
      null,
      since && t("for {time}", { time: age(since) }),
      !owner.enabled && t("Its application is paused."),
    ),
    may("operate") &&
      link(t("Its messages"), messagesOf({ [hasRoutes ? "source" : "job"]: name }), "button"),
    may("operate") && isCollector && button(t("Run now"), () => collectors.run(job), "", subject),
    owner.enabled && pauseButton(job, status.enabled),
  );
  const facts = figures({
    [t("Per minute")]: chart(status.rate),
    [t("Last message")]: status.rate.last_message_at && time(status.rate.last_message_at),
    [t("Pending")]: backlog(name, status, "pending"),
    [t("Dead")]: backlog(name, status, "dead"),
    [t("Last run")]: isCollector && run && time(run.started_at),
    [t("Messages of that run")]: isCollector && run && count(run.messages),
  });
  return [
    card(
      title,
      wrong && problem(wrong, "bad", subject),
      run?.warnings.map((own) => problem(own, "warn", subject)),
      facts,
    ),
    isCollector && [checkpoints(job, status), setAside(job, status), marks(job, status)],
  ];
}

/** @type {(title: string, ...buttons: Child[]) => Child} */
const headed = (title, ...buttons) => row(h("h2.grow", null, title), may("operate") && buttons);

/** @type {(job: JobPath, status: Schemas["CollectorStatus"]) => Child} */
function checkpoints(job, { checkpoints: all, health }) {
  const isMismatch = ["checkpoint_mismatch", "source_replaced"].includes(
    health.problem?.code ?? "",
  );
  const hasParameters = all.some((own) => Object.keys(tableOf(own.parameters)).length > 0);
  return card(
    headed(
      t("Checkpoint"),
      isMismatch && button(t("Keep"), () => collectors.keep(job), "", job),
      button(t("Reset"), () => collectors.reset(job), "", job),
    ),
    table(all, (_, at) => at, {
      ...(hasParameters && { [t("Parameters")]: (own) => brief(own.parameters) }),
      [t("Moved")]: (own) => time(own.updated_at),
      [t("Position")]: (own) => brief(own.state ?? own.start_value ?? own.start ?? undefined),
    }) || soft(t("It has none.")),
  );
}

/** @type {(job: JobPath, status: Schemas["CollectorStatus"]) => Child} */
const setAside = (job, { set_aside: total, set_aside_documents: shown }) =>
  total > 0 &&
  card(
    headed(
      t("Set aside: {count}", { count: count(total) }),
      button(t("Collect them again"), () => collectors.retrySetAside(job), "", job),
      button(t("Forget them"), () => collectors.forgetSetAside(job), "danger", job),
    ),
    shown.map((own) =>
      problem(own.problem, "warn", job, [brief(own.key), own.recalled && badge(t("wanted again"))]),
    ),
  );

/** @type {(job: JobPath, status: Schemas["CollectorStatus"]) => Child} */
const marks = (job, { waiting, owed, parked, parked_documents: shown }) =>
  waiting + owed + parked > 0 &&
  card(
    headed(
      t("Documents that are not marked yet"),
      parked > 0 && button(t("Try the updates again"), () => collectors.retryOwed(job), "", job),
      owed + parked > 0 &&
        button(t("Give the updates up"), () => collectors.discardOwed(job), "danger", job),
    ),
    figures({
      [t("Waiting for delivery")]: count(waiting),
      [t("Owed")]: count(owed),
      [t("Parked")]: count(parked),
    }),
    shown.map((own) => problem(own.problem, "warn", job, brief(own.key))),
  );
