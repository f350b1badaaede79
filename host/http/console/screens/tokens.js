import { announce, ask, button } from "../action.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { Form, mistake } from "../form.js";
import { loadConfiguration, loadMirrors } from "../jobs.js";
import { namesOf, textOf } from "../json.js";
import { watch } from "../live.js";
import { badge, breakable, card, heading, row, soft, table, time } from "../parts.js";
import { t } from "../words.js";

/** @import { Field, Schemas, Screen } from "../types.js" */

/** @returns {Record<Schemas["TokenRole"], string>} */
const roles = () => ({
  view: t("Viewer"),
  operate: t("Operator"),
  configure: t("Tenant: also edits jobs"),
  admin: t("Admin"),
  send: t("A program that sends"),
  collect: t("A program that collects"),
});

/** @type {(role: Schemas["TokenRole"]) => string} */
export const roleName = (role) => roles()[role];

/** @type {Screen} */
export async function tokens({ signal }) {
  const [live, { applications, jobs }, mirrors] = await Promise.all([
    watch(signal, () => call("get", "/v1/tokens")),
    loadConfiguration(),
    loadMirrors(),
  ]);
  const scopes = [
    ...Object.keys(applications),
    ...mirrors.names,
    ...jobs.map(({ name }) => name),
  ].toSorted();
  /** @returns {Field} */
  const role = () => ({
    key: "role",
    label: t("Role"),
    kind: "choice",
    choices: Object.entries(roles()),
  });
  const form = new Form({ role: "view" }, (own) => ({
    fields: [
      { key: "name", label: t("Name") },
      role(),
      { key: "expires", label: t("Expires after"), help: t("Such as 90d. Left blank, never.") },
      own.shown(role()) !== "admin" && {
        key: "scope",
        label: t("Scope"),
        kind: "several",
        choices: scopes
          .filter((name) => own.shown(role()) !== "configure" || !name.includes("/"))
          .map((name) => [name, name]),
        help: t("With none, everything."),
      },
    ],
  }));
  /** @type {Schemas["NewToken"] | undefined} */
  let made;
  const create = () =>
    form.attempt(async () => {
      const keys = form.keys();
      if (!keys.name) {
        throw mistake("name", t("Give it a name"));
      }
      const body = {
        name: textOf(keys.name).trim(),
        role: /** @type {Schemas["TokenRole"]} */ (keys.role),
        scope: namesOf(keys.scope),
        expires: textOf(keys.expires) || undefined,
      };
      made = await call("post", "/v1/tokens", { body });
      form.forgetEdits();
    });
  /** @param {string} name */
  const revoke = (name) =>
    ask({
      title: t("Revoke {name}?", { name }),
      body: soft(t("Whoever uses it is refused within a second.")),
      verb: t("Revoke"),
      isHarmful: true,
      act: async () => {
        await call("delete", "/v1/tokens/{name}", { path: { name } });
        made = made?.name === name ? undefined : made;
        announce(() => t("{name} was revoked.", { name }));
      },
    });
  /** @param {string} name */
  const confirm = async (name) => {
    await call("post", "/v1/tokens/{name}/confirm", { path: { name } });
    announce(() => t("{name} works again.", { name }));
  };
  return () => {
    const list = table(live.value.tokens, ({ name }) => name, {
      [t("Name")]: ({ name, confirmed }) => [
        breakable(name),
        !confirmed && [" ", badge(t("restored, and not confirmed"), "warn")],
      ],
      [t("Role")]: (own) => roleName(own.role),
      [t("Scope")]: ({ scope }) => scope.join(", ") || t("Everything"),
      [t("Created")]: (own) => time(own.created_at),
      [t("Expires")]: ({ expires_at: at }) =>
        at
          ? [time(at), " ", Date.parse(at) < Date.now() && badge(t("expired"), "bad")]
          : t("Never"),
      "": ({ name, confirmed }) =>
        row(
          !confirmed && button(t("Confirm"), () => confirm(name)),
          button(t("Revoke"), () => revoke(name), "danger"),
        ),
    });
    return [
      heading(t("Tokens")),
      card(null, list || soft(t("There is only the service's own."))),
      h(
        "form.card",
        null,
        h("h2", null, t("New token")),
        form.fields(),
        form.foot(),
        row(button(t("Create"), create, "primary.submit")),
      ),
      made &&
        card(
          t("The secret of {name}", made),
          soft(t("Copy it now. It is never shown again.")),
          h("pre", { tabindex: 0 }, made.token),
        ),
    ];
  };
}
