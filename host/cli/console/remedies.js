// A hint names the route that mends its problem. Here each route becomes a button or a link.

import { button } from "./action.js";
import { call, may } from "./api.js";
import { enable, rollBack, swap, trySwap } from "./deeds/applications.js";
import * as collectors from "./deeds/collectors.js";
import { discard, fail, retry } from "./deeds/messages.js";
import { SECTIONS, messagesOf, pageOf } from "./jobs.js";
import { tableOf, textOf } from "./json.js";
import { address, link } from "./parts.js";
import { t } from "./words.js";

/** @import { Child, JobPath, Keys, Subject } from "./types.js" */
/** @typedef {JobPath & { name: string }} Path */
/**
 * @typedef {object} Remedy
 * @property {string} text
 * @property {"view" | "operate" | "admin"} [role] By default `operate`.
 * @property {(path: Path, keys: Keys) => string} [page]
 * @property {(path: Path, keys: Keys) => unknown} [deed]
 */

/** What hints write for a name that they do not know. */
const BLANK = /^(\{\w+\}|APP|JOB|NAME)$/;

/** @type {(path: Path) => string} */
const collectorPage = (path) => pageOf({ ...path, section: "collectors" });

/** @type {(keys: Keys) => Record<string, string>} */
const texts = (keys) =>
  Object.fromEntries(Object.entries(keys).map(([key, own]) => [key, textOf(own)]));

/**
 * By method and route, where `A` is an application's path and `C` a collector's.
 * @param {Keys} asked The route's query or body.
 * @returns {Record<string, Remedy>}
 */
const remedies = (asked) => ({
  "POST C/checkpoint/discard-owed": {
    text: t("Give the updates up"),
    deed: collectors.discardOwed,
  },
  "POST C/checkpoint/retry-owed": { text: t("Try the updates again"), deed: collectors.retryOwed },
  "POST C/checkpoint/keep": { text: t("Keep the checkpoint"), deed: collectors.keep },
  "POST C/checkpoint/reset": { text: t("Reset the checkpoint"), deed: collectors.reset },
  "GET C/checkpoint": { text: t("the collector's page"), role: "view", page: collectorPage },
  "GET C/set-aside": { text: t("the collector's page"), page: collectorPage },
  "DELETE C/set-aside": { text: t("Forget them"), deed: collectors.forgetSetAside },
  "POST C/set-aside/retry": { text: t("Collect them again"), deed: collectors.retrySetAside },
  "POST C/runs": { text: t("Run now"), deed: collectors.run },
  "POST C/verify": { text: asked.repair ? t("Repair") : t("Verify"), deed: collectors.verify },
  "POST A/deliveries/{job}/replay": {
    text: t("Replay"),
    page: ({ application, job }) =>
      messagesOf({ job: `${application}/${job}`, state: "delivered" }),
  },
  "POST A/resume": { text: t("Resume"), deed: resume },
  "GET A/status": { text: t("Plugins"), role: "view", page: () => "plugins" },
  "POST A/plugin/rollback": {
    text: t("Roll back"),
    deed: ({ application }, keys) => rollBack(application, { rewind: keys.rewind === true }),
  },
  "POST A/plugin/try": {
    text: t("Try"),
    deed: ({ application }, keys) => trySwap(application, textOf(keys.plugin)),
  },
  "PUT A/plugin": /@\d/.test(textOf(asked.plugin))
    ? {
        text: t("Swap"),
        deed: ({ application }, keys) => swap(application, { plugin: textOf(keys.plugin) }),
      }
    : { text: t("Plugins"), page: () => "plugins" },
  "PUT /v1/connections/{name}/password": {
    text: t("the connection's page"),
    role: "admin",
    page: ({ name }) => address`connection/${name}`,
  },
  "GET /v1/doctor": { text: t("Doctor"), role: "view", page: () => "doctor" },
  "GET /v1/status": { text: t("Overview"), role: "view", page: () => "overview" },
  "GET /v1/messages": { text: t("Messages"), page: (_, keys) => messagesOf(texts(keys)) },
  "GET /v1/messages/causes": {
    text: t("Dead messages by cause"),
    page: (_, keys) => messagesOf({ ...texts(keys), state: "dead" }),
  },
  "POST /v1/messages/retry": { text: t("Retry"), deed: (_, keys) => retry(keys) },
  "POST /v1/messages/discard": { text: t("Discard"), deed: (_, keys) => discard(keys) },
  "POST /v1/messages/{name}/retry": { text: t("Retry"), deed: ({ name }) => retry({ id: name }) },
  "POST /v1/messages/{name}/fail": { text: t("Mark as failed"), deed: ({ name }) => fail(name) },
  "GET /v1/plugins": { text: t("Plugins"), role: "view", page: () => "plugins" },
  "POST /v1/plugins": { text: t("Plugins"), role: "admin", page: () => "plugins" },
  "GET /v1/plugins/{plugin}": { text: t("Plugins"), role: "view", page: () => "plugins" },
  "POST /v1/tokens/{name}/confirm": { text: t("Tokens"), role: "admin", page: () => "tokens" },
  "DELETE /v1/tokens/{name}": { text: t("Tokens"), role: "admin", page: () => "tokens" },
});

/** Lets a job go on, whether it or its application was paused.
 * @param {Partial<Path> & { application: string }} path */
async function resume({ application, job }) {
  const status = await call("get", "/v1/applications/{application}/status", {
    path: { application },
  });
  if (!status.enabled) {
    return enable({ application }, true);
  }
  const section = SECTIONS.find((own) =>
    status[own].some((one) => one.name === job && !one.enabled),
  );
  return enable({ application, section, job: section && job }, true);
}

/**
 * What stands in a hint in the place of a route. Without the role for it, or a name that it needs,
 * that is only its title.
 * @param {string} method
 * @param {string} target A path, with any query.
 * @param {string | undefined} body
 * @param {Subject} subject
 * @returns {Child}
 */
export function remedy(method, target, body, subject) {
  const [route, query] = target.split("?");
  const keys = {
    ...Object.fromEntries(new URLSearchParams(query)),
    ...tableOf(JSON.parse(body ?? "{}")),
  };
  for (const [pattern, { text, role = "operate", page, deed }] of Object.entries(remedies(keys))) {
    const found = expression(pattern).exec(`${method} ${route}`);
    if (found) {
      const given = Object.entries(found.groups ?? {}).filter(([, name]) => !BLANK.test(name));
      const known = { ...subject, name: subject.connection, ...Object.fromEntries(given) };
      const lacks = Object.keys(found.groups ?? {}).some((name) => !tableOf(known)[name]);
      const path = /** @type {Path} */ (known);
      if (!may(role) || subject.isForeseen || (lacks && !(page && page.length === 0))) {
        return `“${text}”`;
      }
      return page
        ? link(text, page(path, keys))
        : button(text, () => deed?.(path, keys), "inline", subject);
    }
  }
  return `${method} ${target}`;
}

/** @param {string} pattern */
function expression(pattern) {
  const whole = pattern
    .replace(" C/", " A/collectors/{job}/")
    .replace(" A/", " /v1/applications/{application}/");
  return new RegExp(`^${whole.replaceAll(/\{(\w+)\}/g, "(?<$1>[^/]+)")}$`);
}
