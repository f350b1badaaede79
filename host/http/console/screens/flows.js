// A picture of an application: each source, its job, and where the messages end.

import { h } from "../dom.js";
import { copiesOf, isSink, pageOf, routesOf, statusOf } from "../jobs.js";
import { textOf } from "../json.js";
import { breakable, verdict } from "../parts.js";
import { t } from "../words.js";

/** @import { All } from "../jobs.js" */
/** @import { Child, Job } from "../types.js" */

/** @type {(application: string, all: All) => Child} */
export function flows(application, { jobs, statuses }) {
  const own = jobs.filter((job) => job.application === application);
  const collectors = own.filter((job) => !isSink(job));

  /** @param {Job} job */
  const node = (job) => {
    const status = statusOf(statuses, job);
    const [word, tone] = status ? verdict(status) : ["", ""];
    const name = job.application === application ? job.job : job.name;
    return h(
      `a.node.${tone}`,
      { href: `#${pageOf(job)}` },
      h("span", null, breakable(name)),
      " ",
      h("small", null, word),
    );
  };
  /** @type {(sink: Job) => Child} */
  const ending = (sink) => {
    const host = URL.parse(textOf(sink.keys.url ?? sink.keys.secret_url))?.host;
    const end = place(host ?? textOf(sink.keys.collection));
    const copies = copiesOf(sink).map(route);
    return [node(sink), copies.length > 0 ? h("ul", null, h("li.line", null, end), copies) : end];
  };
  /** @type {(name: string) => Child} */
  const route = (name) => {
    const sink = jobs.find((job) => isSink(job) && job.name === name);
    return h("li.line", { key: name }, sink ? ending(sink) : place(name));
  };
  /** @param {Job} job */
  const fromSource = (job) => {
    const routes = routesOf(job);
    const onward = routes.length > 0 ? h("ul", null, routes.map(route)) : place(t("A reader"));
    return h("li.line", { key: job.job }, place(textOf(job.keys.collection)), node(job), onward);
  };
  /** @param {Job} sink */
  const fromOutside = (sink) => {
    const feeders = jobs.filter((job) => onwardOf(job).includes(sink.name)).map((job) => job.name);
    return h("li.line", { key: sink.job }, place(feeders.join(", ") || t("Callers")), ending(sink));
  };

  const fed = new Set(own.flatMap(onwardOf));
  const unfed = own.filter((job) => isSink(job) && !fed.has(job.name));
  const label = t("How messages flow in {name}", { name: application });
  return (
    own.length > 0 &&
    h("ul.flows", { "aria-label": label }, collectors.map(fromSource), unfed.map(fromOutside))
  );
}

/** @type {(job: Job) => string[]} */
const onwardOf = (job) => (isSink(job) ? copiesOf(job) : routesOf(job));

/** @type {(name: string) => Child} */
const place = (name) => h("span.place", null, h("span", null, breakable(name)));
