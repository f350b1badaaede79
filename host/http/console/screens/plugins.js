import { announce, ask, button, fileButton, go } from "../action.js";
import { call, hasAllOf, may } from "../api.js";
import { rollBack, swap, trySwap } from "../actions/applications.js";
import { h } from "../dom.js";
import { Form } from "../form.js";
import { textOf } from "../json.js";
import { redraw, watch } from "../live.js";
import {
  address,
  badge,
  breakable,
  card,
  figures,
  heading,
  link,
  row,
  table,
  time,
  working,
} from "../parts.js";
import { problem } from "../problem.js";
import { fieldsOf } from "../schema.js";
import { t } from "../words.js";

/** @import { Child, Field, Schemas, Screen } from "../types.js" */
/** @typedef {Schemas["PluginSummary"]} Summary */
/** @typedef {Schemas["ApplicationStatus"]} Status */

const MOST_SWAPS = 100;

/** @type {Set<File>} An upload goes on while other screens are shown. */
const uploads = new Set();

/** @type {(found: Summary) => string} */
const labelOf = ({ name, version }) => `${name}@${version}`;

/** @type {(found: Summary) => Child} */
const origin = (found) =>
  found.built_in
    ? badge(t("built in"))
    : found.signed
      ? badge(t("signed"), "good")
      : badge(t("unsigned"), "warn");

/** @type {Screen} */
export async function plugins({ signal }) {
  const [added, status] = await Promise.all([
    watch(signal, () => call("get", "/v1/plugins")),
    watch(signal, () => call("get", "/v1/status")),
  ]);
  const uses = () => usesOf(status.value.applications, added.value.plugins);
  const form = new Form({}, () => ({ fields: uses().map((use) => use.choice) }));
  return () => {
    const { applications } = status.value;
    const list = table(added.value.plugins, labelOf, {
      [t("Plugin")]: (own) => link(breakable(labelOf(own)), address`plugin/${labelOf(own)}`),
      [t("Origin")]: origin,
      [t("Digest")]: (own) => h("code", null, own.digest.slice(0, 12)),
      [t("Added")]: (own) => time(own.added_at),
      [t("Used by")]: (own) => own.applications.join(", "),
    });
    const inUse = table(uses(), ({ choice }) => choice.key, {
      [t("Application")]: ({ owner }) => breakable(owner.name),
      [t("Version")]: ({ label }) => breakable(label),
      "": (use) => may("operate") && hasAllOf(use.owner.name) && changing(use, form),
    });
    const warnings = applications.map(({ name, warnings: own }) =>
      own.map((found) =>
        problem(
          found,
          found.code === "probation_failed" ? "bad" : "warn",
          { application: name },
          name,
        ),
      ),
    );
    return [
      heading(t("Plugins"), may("admin") && fileButton(t("Add a plugin"), ".wasm", upload)),
      [...uploads].map(({ name }) =>
        working(t("Compiling {name}. A large plugin takes a minute.", { name })),
      ),
      warnings,
      inUse && card(t("In use"), inUse),
      card(t("Available"), list),
      history(applications),
    ];
  };
}

/** @param {File} body */
async function upload(body) {
  uploads.add(body);
  redraw();
  const added = await call("post", "/v1/plugins", { body }).finally(() => uploads.delete(body));
  announce(() => t("{name} was added.", { name: labelOf(added) }));
}

/**
 * Each plugin of each application, with a field for the versions that it could move to.
 * @param {Status[]} applications
 * @param {Summary[]} all
 */
const usesOf = (applications, all) =>
  applications.flatMap((owner) =>
    Object.entries(owner.plugins).map(([name, version]) => {
      const others = all.filter((own) => own.name === name && own.version !== version).toReversed();
      const key = `${owner.name} ${name}`;
      /** @type {Field} */
      const choice = {
        key,
        group: key,
        scope: version,
        label: t("Another version"),
        kind: "choice",
        choices: others.map((own) => [own.version, own.version]),
        read: () => others.at(0)?.version,
      };
      return { owner, name, label: `${name}@${version}`, choice };
    }),
  );

/** @type {(use: ReturnType<typeof usesOf>[number], form: Form) => Child} */
function changing({ owner, name, label, choice }, form) {
  const application = owner.name;
  const plugin = `${name}@${form.shown(choice)}`;
  return h(
    "div.row.ends",
    null,
    Boolean(choice.choices?.length) && [
      form.fields(choice.group),
      button(t("Try"), () => trySwap(application, plugin), "", { application }),
      button(t("Swap"), () => swap(application, { plugin }), "", { application }),
    ],
    owner.swaps.some((own) => own.plugin === name) &&
      button(t("Roll back"), () => rollBack(application, { plugin: label }), "", { application }),
  );
}

/** @type {(applications: Status[]) => Child} */
function history(applications) {
  /** @type {Record<Schemas["SwapCause"], [string, string?]>} */
  const causes = {
    use: [t("swapped")],
    rollback: [t("rolled back"), "warn"],
    "automatic-rollback": [t("rolled back by itself"), "bad"],
    "rollback-refused": [t("rollback refused"), "bad"],
    upgrade: [t("upgraded")],
  };
  const swaps = applications
    .flatMap(({ name, swaps: own }) => own.map((one) => ({ name, ...one })))
    .toSorted((a, b) => Date.parse(b.at) - Date.parse(a.at))
    .slice(0, MOST_SWAPS);
  const list = table(swaps, (own) => `${own.name} ${own.plugin} ${own.at} ${own.cause}`, {
    [t("When")]: (own) => time(own.at),
    [t("Application")]: (own) => breakable(own.name),
    [t("Change")]: (own) => `${own.plugin} ${own.from} → ${own.to}`,
    [t("Why")]: (own) => [
      badge(...causes[own.cause]),
      [own.problem, ...own.warnings].map((why) => why && h("p.soft", null, why.message)),
    ],
  });
  return list && card(t("History"), list);
}

/** @type {Screen} */
export async function plugin({ parts: [wanted], signal }) {
  const live = await watch(signal, () =>
    call("get", "/v1/plugins/{plugin}", { path: { plugin: wanted }, exact: true }),
  );
  const name = labelOf(live.value);
  const remove = () =>
    ask({
      title: t("Delete {name}?", { name }),
      verb: t("Delete"),
      isHarmful: true,
      act: async () => {
        await call("delete", "/v1/plugins/{plugin}", { path: { plugin: name } });
        announce(() => t("{name} was deleted.", { name }));
        go("plugins");
      },
    });
  return () => {
    const found = live.value;
    /** @type {Record<string, string>} */
    const roles = {
      collector: t("Collector"),
      delivery: t("Delivery"),
      transformer: t("Transformer"),
    };
    const facts = figures({
      [t("Roles")]: found.roles.map((role) => roles[role]).join(", "),
      [t("Origin")]: origin(found),
      [t("Added")]: time(found.added_at),
      [t("Used by")]: found.applications.join(", "),
      [t("Checkpoint formats")]: found.checkpoint_formats.join(", "),
    });
    const settings = Object.entries(found.schemas).map(([role, schema]) =>
      card(
        t("Settings of {name}", { name: roles[role] ?? role }),
        table(fieldsOf(schema), ({ key }) => key, {
          [t("Field")]: ({ label }) => label,
          [t("Key")]: ({ key }) => h("code.whole", null, key),
          [t("Default")]: ({ preset }) => h("code.whole", null, textOf(preset)),
          [t("Meaning")]: ({ help, choices }) =>
            help || choices?.map(([, text]) => text).join("; "),
        }),
      ),
    );
    return [
      heading(name, may("admin") && !found.built_in && row(button(t("Delete"), remove, "danger"))),
      card(h("code.soft", null, `sha256:${found.digest}`), facts),
      settings,
      card(t("Imports"), h("pre", { tabindex: 0 }, found.imports.join("\n"))),
    ];
  };
}
