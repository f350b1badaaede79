// Shows each remedy of a problem as a button or a link.

import { button } from "./action.js";
import { call, may } from "./api.js";
import {
  deleteJob,
  enable,
  rename,
  restore,
  rollBack,
  swap,
  trySwap,
} from "./actions/applications.js";
import * as collectors from "./actions/collectors.js";
import { discard, fail, move, replay, retry } from "./actions/messages.js";
import { resetCollection, verifyMirror } from "./actions/mirrors.js";
import { SECTIONS, loadConfiguration, messagesOf, pageOf } from "./jobs.js";
import { tableOf, textOf } from "./json.js";
import { address, link } from "./parts.js";
import { t } from "./words.js";

/** @import { Child, JobPath, Keys, Problem, Subject } from "./types.js" */
/** @typedef {JobPath & { name: string }} Path */
/**
 * @typedef {object} Remedy
 * @property {string} text
 * @property {"view" | "operate" | "configure" | "admin"} [role] By default `operate`.
 * @property {(path: Path, keys: Keys) => string} [page]
 * @property {(path: Path, keys: Keys) => unknown} [run]
 */

/** What hints write for a name that they do not know. */
const BLANK = /^(APP|COLLECTION|JOB|NAME)$/;

/** @type {(path: Path) => string} */
const collectorPage = (path) => pageOf({ ...path, section: "collectors" });

/** @type {(path: Path) => string} */
const historyPage = ({ application }) => address`history/${application}`;

/** A verification of a collector names its job too.
 * @type {(named: Partial<Path>) => boolean} */
const namesMirror = ({ application, job }) => Boolean(application) && !job;

/** @type {(keys: Keys) => Record<string, string>} */
const texts = (keys) =>
  Object.fromEntries(Object.entries(keys).map(([key, own]) => [key, textOf(own)]));

/**
 * By action.
 * @param {Keys} asked The remedy's options.
 * @param {Partial<Path>} named What the remedy itself names.
 * @returns {Record<string, Remedy>}
 */
const remedies = (asked, named) => ({
  "checkpoint discard-owed": {
    text: t("Give the updates up"),
    run: collectors.discardOwed,
  },
  "checkpoint retry-owed": { text: t("Try the updates again"), run: collectors.retryOwed },
  "checkpoint keep": { text: t("Keep the checkpoint"), run: collectors.keep },
  "checkpoint reset": { text: t("Reset the checkpoint"), run: collectors.reset },
  "checkpoint show": { text: t("the collector's page"), role: "view", page: collectorPage },
  "checkpoint set-aside": { text: t("the collector's page"), page: collectorPage },
  "checkpoint discard-set-aside": { text: t("Forget them"), run: collectors.forgetSetAside },
  "checkpoint retry-set-aside": { text: t("Collect them again"), run: collectors.retrySetAside },
  collect: { text: t("Run now"), run: collectors.run },
  verify: {
    text: asked.repair ? t("Repair") : t("Verify"),
    run: namesMirror(named) ? verifyMirror : collectors.verify,
  },
  "mirror reset":
    asked.collection && !BLANK.test(textOf(asked.collection))
      ? { text: t("Reset the collection"), run: resetCollection }
      : { text: t("Mirrors"), role: "view", page: () => "mirrors" },
  "message replay":
    typeof asked.revision === "number"
      ? {
          text: t("Replay"),
          run: ({ application, job }, keys) =>
            replay(`${application}/${job}`, { revision: Number(keys.revision) }),
        }
      : {
          text: t("Replay"),
          page: ({ application, job }) =>
            messagesOf({ job: `${application}/${job}`, state: "delivered" }),
        },
  delete: { text: t("Delete"), role: "configure", run: deleteJob },
  history: { text: t("History"), role: "view", page: historyPage },
  rollback:
    typeof asked.to === "string"
      ? { text: t("History"), role: "view", page: historyPage }
      : {
          text: t("Roll back"),
          role: "admin",
          run: ({ application }, keys) => restore(application, keys),
        },
  rename: {
    text: t("Rename"),
    role: "admin",
    run: async ({ application }, keys) => {
      const { jobs } = await loadConfiguration();
      const { job } = named;
      const found = jobs.find((own) => own.application === application && own.job === job);
      const section = job ? (found?.section ?? "collectors") : undefined;
      return rename({ application, section, job }, textOf(keys.name));
    },
  },
  resume: { text: t("Resume"), run: resume },
  "plugin history": { text: t("Plugins"), role: "view", page: () => "plugins" },
  "plugin rollback": {
    text: t("Roll back"),
    run: ({ application }, keys) => rollBack(application, { rewind: keys.rewind === true }),
  },
  "plugin try": {
    text: t("Try"),
    run: ({ application }, keys) => trySwap(application, textOf(keys.plugin)),
  },
  "plugin use": /@\d/.test(textOf(asked.plugin))
    ? {
        text: t("Swap"),
        run: ({ application }, keys) => swap(application, { plugin: textOf(keys.plugin) }),
      }
    : { text: t("Plugins"), page: () => "plugins" },
  "connection set-password": {
    text: t("the connection's page"),
    role: "admin",
    page: ({ name }) => address`connection/${name}`,
  },
  doctor: { text: t("Doctor"), role: "view", page: () => "doctor" },
  status: { text: t("Overview"), role: "view", page: () => "overview" },
  "message list": { text: t("Messages"), page: (_, keys) => messagesOf(texts(keys)) },
  "message causes": {
    text: t("Dead messages by cause"),
    page: (_, keys) => messagesOf({ ...texts(keys), state: "dead" }),
  },
  "message discard": { text: t("Discard"), run: (_, keys) => discard(keys) },
  "message retry": asked.to
    ? { text: t("Move to a delivery"), run: (_, { to: _blank, ...filter }) => move(filter) }
    : {
        text: t("Retry"),
        // The dialog asks whether to overwrite.
        run: ({ name }, { overwrite: _asked, ...filter }) => retry(name ? { id: name } : filter),
      },
  "message fail": { text: t("Mark as failed"), run: ({ name }) => fail(name) },
  "plugin list": { text: t("Plugins"), role: "view", page: () => "plugins" },
  "plugin add": { text: t("Plugins"), role: "admin", page: () => "plugins" },
  "plugin inspect": { text: t("Plugins"), role: "view", page: () => "plugins" },
  "token confirm": { text: t("Tokens"), role: "admin", page: () => "tokens" },
  "token revoke": { text: t("Tokens"), role: "admin", page: () => "tokens" },
});

/** Lets a job go on, whether it or its application was paused, or new settings hold its queue.
 * @param {Partial<Path> & { application: string }} path */
async function resume({ application, job }) {
  const status = await call("get", "/v1/applications/{application}/status", {
    path: { application },
  });
  if (!status.enabled) {
    return enable({ application }, true);
  }
  const section = SECTIONS.find((own) =>
    status[own].some(
      ({ name, enabled, health }) =>
        name === job && (!enabled || health.problem?.code === "settings_reject"),
    ),
  );
  return enable({ application, section, job: section && job }, true);
}

/** The names that an action cannot do without.
 * @type {(action: string, named: Partial<Path>) => string[]} */
function needs(action, named) {
  if (action === "mirror reset" || (action === "verify" && namesMirror(named))) {
    return ["application"];
  }
  if (/^(checkpoint|collect|delete|verify|message replay)/.test(action)) {
    return ["application", "job"];
  }
  if (/^(history|rename|resume|rollback|plugin (history|rollback|try|use))/.test(action)) {
    return ["application"];
  }
  return /^(connection|token|message fail)/.test(action) ? ["name"] : [];
}

/**
 * What stands in a hint in the place of a remedy. Without the role for it, or a name that it needs,
 * that is only its title.
 * @param {NonNullable<Problem["remedies"]>[number]} found
 * @param {Subject} subject
 * @returns {Child}
 */
export function remedy({ action, text: request, subject: named, options }, subject) {
  const shown = remedies(options, named)[action];
  if (!shown) {
    return request;
  }
  const { text, role = "operate", page, run } = shown;
  const given = Object.entries(named).filter(([, name]) => !BLANK.test(name));
  const name = action.startsWith("connection") ? subject.connection : undefined;
  const known = { ...subject, name, ...Object.fromEntries(given) };
  const lacks = [...needs(action, named), ...Object.keys(named)].some(
    (key) => !tableOf(known)[key],
  );
  const path = /** @type {Path} */ (known);
  if (!may(role) || subject.isForeseen || (lacks && !(page && page.length === 0))) {
    return `“${text}”`;
  }
  return page
    ? link(text, page(path, options))
    : button(text, () => run?.(path, options), "inline", subject);
}
