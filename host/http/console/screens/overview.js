// What is broken and why, then how each mirror and each application is doing.

import { hasAllOf, may } from "../api.js";
import { h } from "../dom.js";
import { isSink, jobLink, kindOf, loadAll, statusOf } from "../jobs.js";
import { watch } from "../live.js";
import {
  address,
  badge,
  breakable,
  card,
  chart,
  empty,
  figures,
  heading,
  keyed,
  link,
  notice,
  row,
  table,
  verdict,
} from "../parts.js";
import { problem } from "../problem.js";
import { age, count, t } from "../words.js";
import { flows } from "./flows.js";
import { backlog, pauseButton } from "./job-state.js";
import { mirrorLines, mirrorLink, mirrorProblems, mirrorsAmong } from "./mirror-state.js";

/** @import { All } from "../jobs.js" */
/** @import { Child, Job, Schemas, Screen } from "../types.js" */
/** @typedef {Schemas["ApplicationStatus"]} Status */

/** How long a rollback stays among what needs attention. */
const DAY = 86_400_000;

/** @type {Screen} */
export async function overview({ signal }) {
  const live = await watch(signal, loadAll);
  return () => {
    const all = live.value;
    const troubled = [
      all.health?.problem && problem(all.health.problem, "bad", {}, since(all.health)),
      ...all.statuses.map((status) => troubles(status, all)),
    ];
    const isTroubled = troubled.flat().some(Boolean);
    const isEmpty = all.statuses.length === 0;
    const mirrors = mirrorsAmong(all.statuses);
    return [
      heading(t("Overview"), h("small", null, t("As of {age} ago", { age: age(live.at) }))),
      isTroubled
        ? card(t("Needs attention"), troubled)
        : !isEmpty && !live.isStale && calm(all.statuses),
      isEmpty ? welcome() : totals(all.statuses),
      mirrors.length > 0 && card(t("Mirrors"), mirrorLines(mirrors)),
      all.statuses.map((status) => !status.mirror && keyed(status.name, application(status, all))),
    ];
  };
}

const welcome = () =>
  empty(
    t("Nothing runs yet"),
    t("Add a connection, then an application with its collectors and deliveries."),
    may("admin") && link(t("Add a connection"), "connection", "button.primary"),
  );

/** @type {(status: Status) => Schemas["DeliveryStatus"][]} */
const sinksOf = (status) => [...status.deliveries, ...status.webhooks];

/** Without a keep-alive, a database can be down while the last that a job did still went well.
 * @param {Status[]} statuses */
function calm(statuses) {
  /** @param {(status: Status) => boolean} test */
  const those = (test) =>
    statuses
      .filter(test)
      .map(({ name }) => name)
      .join(", ");
  const unchecked = those((own) => own.enabled && own.keep_alive?.state !== "up");
  const paused = those((own) =>
    [own, ...own.collectors, ...sinksOf(own)].some(({ enabled }) => !enabled),
  );
  if (!unchecked && !paused) {
    return notice(t("Everything is working."));
  }
  const sentences = [
    t("Nothing is known to be wrong."),
    unchecked && t("No Keep Alive checks the database of: {names}.", { names: unchecked }),
    paused && t("Something is paused in: {names}.", { names: paused }),
  ];
  return notice(sentences.filter(Boolean).join(" "), "plain");
}

/** @param {Status[]} statuses */
function totals(statuses) {
  const sinks = statuses.flatMap(sinksOf);
  const jobs = [...sinks, ...statuses.flatMap((status) => status.collectors)];
  /** @param {number[]} numbers */
  const sum = (numbers) => count(numbers.reduce((a, b) => a + b, 0));
  const working = statuses.filter((status) => status.health.state === "working");
  const all = {
    [t("Working applications")]: `${count(working.length)} / ${count(statuses.length)}`,
    [t("Written per second")]: sum(sinks.map(({ rate }) => rate.per_second)),
    [t("Pending")]: sum(jobs.map((job) => job.backlog.pending)),
    [t("Dead")]: sum(jobs.map((job) => job.backlog.dead)),
  };
  return card(null, figures(all, "large"));
}

/** @type {(health: Schemas["Verdict"]) => string} */
export const since = (health) => (health.since ? t("for {time}", { time: age(health.since) }) : "");

/**
 * What the server says is wrong, each problem once, and then its warnings.
 * @param {Status} status
 * @param {All} all
 */
function troubles(status, { jobs, statuses, health }) {
  const said = new Set([health?.problem?.message]);
  /** @type {(found: Schemas["Problem"] | null | undefined, tone: string, about: Child, job?: Job) => Child} */
  const say = (found, tone, about, job) => {
    if (!found || said.has(found.message)) {
      return null;
    }
    said.add(found.message);
    const subject = { application: status.name, job: job?.job, connection: status.connection };
    return keyed(
      `${job?.section} ${job?.job} ${found.code} ${said.size}`,
      problem(found, tone, subject, about),
    );
  };
  const { keep_alive: alive, name, swaps } = status;
  const outage = alive?.state === "down" && [
    link(status.connection, address`connection/${status.connection}`),
    " · ",
    t("{name} has been down for {time}", { name, time: age(alive.since) }),
  ];
  const found = [outage && say(alive?.problem, "bad", outage)];
  for (const job of jobs.filter((own) => own.application === name)) {
    const own = statusOf(statuses, job);
    if (own && !(outage && own.health.problem?.code === alive?.problem?.code)) {
      const warning =
        "checkpoints" in own && !own.health.problem ? own.last_run?.warnings[0] : null;
      found.push(say(own.health.problem, "bad", [jobLink(job), " ", since(own.health)], job));
      found.push(say(warning, "warn", jobLink(job), job));
    }
  }
  for (const [own, tone] of mirrorsAmong([status]).flatMap(mirrorProblems)) {
    found.push(say(own, tone, mirrorLink(status)));
  }
  found.push(say(status.health.problem, "bad", [name, " ", since(status.health)]));
  found.push(...status.warnings.map((warning) => say(warning, "warn", link(name, "plugins"))));
  const swap = swaps.at(0);
  if (swap?.cause === "automatic-rollback" && Date.now() - Date.parse(swap.at) < DAY) {
    const facts = { name, version: `${swap.plugin}@${swap.to}`, time: age(swap.at) };
    found.push(
      say(
        swap.problem,
        "warn",
        link(t("{name} was rolled back to {version}, {time} ago", facts), "plugins"),
      ),
    );
  }
  return found;
}

/**
 * @param {Status} status
 * @param {All} all
 */
function application(status, all) {
  const { keep_alive: alive, name } = status;
  const checked = alive?.history
    .map((check) => check.at)
    .toSorted()
    .at(-1);
  const about = [
    status.connection,
    alive?.version && `MongoDB ${alive.version}`,
    checked ? t("tested {time} ago", { time: age(checked) }) : t("no Keep Alive"),
  ];
  const title = row(
    h("h2", null, breakable(name)),
    badge(...verdict(status)),
    h("small.grow", null, about.filter(Boolean).join(" · ")),
    hasAllOf(name) && pauseButton({ application: name }, status.enabled),
  );
  const jobs = all.jobs.flatMap((job) => {
    const own = job.application === name && statusOf(all.statuses, job);
    return own ? [{ job, own }] : [];
  });
  const figuresOfJobs = table(jobs, ({ job }) => `${job.section} ${job.job}`, {
    [t("Job")]: ({ job }) => jobLink(job, job.job),
    [t("Kind")]: ({ job }) => kindOf(job.section),
    [t("Lag")]: ({ job, own }) => {
      const behind =
        "checkpoints" in own && !isSink(job) ? own.last_run?.caught_up_at : own.backlog.oldest;
      return behind ? age(behind) : "–";
    },
    [t("Pending")]: ({ job, own }) => backlog(job.name, own, "pending"),
    [t("Dead")]: ({ job, own }) => backlog(job.name, own, "dead"),
    [t("Per minute")]: ({ own }) => chart(own.rate),
  });
  return card(title, flows(name, all), figuresOfJobs);
}
