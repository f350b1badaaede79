import { announce, ask, button, fileButton } from "../action.js";
import { call, hasAllOf, may } from "../api.js";
import { h } from "../dom.js";
import { field, fields, jobsField } from "../fields.js";
import { ItemForm } from "../item.js";
import { jobLink, kindOf, loadAll, loadConfiguration, loadMirrors, statusOf } from "../jobs.js";
import { namesOf, stringify, textOf, valueAt } from "../json.js";
import { watch } from "../live.js";
import {
  address,
  badge,
  breakable,
  card,
  empty,
  heading,
  keyed,
  link,
  row,
  soft,
  table,
  verdict,
} from "../parts.js";
import { planOf } from "../plan.js";
import { BUILT_IN } from "../schema.js";
import { t } from "../words.js";
import { pauseButton } from "./job-state.js";
import { mirror } from "./mirror.js";

/** @import { All } from "../jobs.js" */
/** @import { Schemas, Screen } from "../types.js" */

/** @type {Screen} */
export async function applications({ signal }) {
  const live = await watch(signal, loadAll);
  return () => {
    const statuses = live.value.statuses.filter((status) => !status.mirror);
    const add = may("admin") && link(t("Add an application"), "application", "button.primary");
    const about = t(
      "An application has one connection, and the collectors and deliveries that use it.",
    );
    return [
      heading(
        t("Applications"),
        button(t("Export"), download),
        may("admin") && fileButton(t("Import"), ".json,.toml", apply),
        statuses.length > 0 && add,
      ),
      statuses.length === 0 && empty(t("No applications"), about, add),
      statuses.map((status) => keyed(status.name, jobs(status, live.value))),
    ];
  };
}

async function download() {
  const text = stringify(await call("get", "/v1/export", { exact: true }), 2);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: "eclusa.json" }).click();
}

/** @param {File} body */
async function apply(body) {
  const { name } = body;
  const foreseen = await call("post", "/v1/apply", { query: { dry_run: true }, body, exact: true });
  await ask({
    title: t("Import {name}?", { name }),
    body: planOf(foreseen),
    verb: t("Import"),
    isHarmful: foreseen.changes.some(({ change }) => change === "removed"),
    act: async () => {
      await call("post", "/v1/apply", { body });
      announce(() => t("{name} was imported.", { name }));
    },
  });
}

/**
 * @param {Schemas["ApplicationStatus"]} status
 * @param {All} all
 */
function jobs(status, all) {
  const { name } = status;
  const title = row(
    h("h2", null, hasAllOf(name) ? link(breakable(name), address`application/${name}`) : name),
    badge(...verdict(status)),
    h("small.grow", null, status.connection),
    hasAllOf(name) && link(t("History"), address`history/${name}`, "button"),
    hasAllOf(name) && pauseButton({ application: name }, status.enabled),
  );
  const preset = textOf(valueAt(all.applications, [name, "plugin"])) || BUILT_IN;
  const own = all.jobs.filter((job) => job.application === name);
  const list = table(own, (job) => `${job.section} ${job.job}`, {
    [t("Job")]: (job) => jobLink(job, job.job),
    [t("State")]: (job) => {
      const found = statusOf(all.statuses, job);
      return found && badge(...verdict(found));
    },
    [t("Kind")]: (job) => kindOf(job.section),
    [t("Reads or writes")]: ({ keys }) =>
      breakable(textOf(keys.collection ?? keys.url ?? keys.secret_url)),
    [t("Plugin")]: ({ keys, section }) => {
      const plugin = textOf(keys.plugin) || preset;
      return section !== "webhooks" && `${plugin} ${status.plugins[plugin]?.split("+")[0] ?? ""}`;
    },
    [t("Timetable")]: ({ keys }) => textOf(keys.every ?? keys.cron),
    [t("Delivers to")]: ({ keys }) =>
      namesOf(keys.deliver_to ?? valueAt(keys, ["host", "copy_to"])).join(", "),
  });
  const adding = row(
    link(t("Add a collector"), address`job/${name}/collectors`, "button"),
    link(t("Add a delivery"), address`job/${name}/deliveries`, "button"),
    may("admin") && link(t("Add a webhook"), address`job/${name}/webhooks`, "button"),
  );
  return card(
    title,
    list || soft(t("It has no collector and no delivery yet.")),
    may("configure") && adding,
  );
}

/** @type {Screen} */
export async function application(route) {
  const {
    parts: [name],
    signal,
  } = route;
  if (name && (await loadMirrors()).names.includes(name)) {
    return mirror(route);
  }
  const live = await watch(signal, () => call("get", "/v1/connections"));
  const title = () => heading(name ?? t("New application"));
  const first = live.value.connections.at(0);
  if (!first) {
    const add = () => link(t("Add a connection"), "connection", "button.primary");
    return () => [title(), empty(t("No connections"), t("An application needs one."), add())];
  }
  const { jobs: all } = await loadConfiguration();
  const fresh = { connection: first.name, keep_alive: "30s" };
  const form = await new ItemForm(
    { section: "applications", list: "applications" },
    name,
    fresh,
    () => ({
      fields: [
        field("connection", { choices: live.value.connections.map((own) => [own.name, own.name]) }),
        ...fields(["keep_alive", "read", "enabled", "variables"]),
        jobsField("notify", name, all),
        ...fields(["limits.memory", "limits.cpu", "limits.wall_time"], { group: "limits" }),
        ...fields(["limits.cursors", "limits.log", "limits.message"], { group: "limits" }),
      ],
    }),
  ).open(signal);
  const content = () => [
    card(null, form.fields()),
    card(t("Limits for its plugins"), form.fields("limits")),
  ];
  return () => [title(), form.view(content)];
}
