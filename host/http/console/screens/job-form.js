// A job's keys: the host's, then those that its plugins' schemas describe.

import { Refusal, call, may, request } from "../api.js";
import { h } from "../dom.js";
import { field, fields, jobsField, secretHelp } from "../fields.js";
import { ItemForm } from "../item.js";
import { pageOf } from "../jobs.js";
import { keyFor, only, stringify, tableOf, textOf, valueAt, withValue } from "../json.js";
import { Memo } from "../live.js";
import { card, notice, working } from "../parts.js";
import { problem } from "../problem.js";
import { BUILT_IN, descriptions, settings } from "../schema.js";
import { t } from "../words.js";

/** @import { All } from "../jobs.js" */
/** @import { Live } from "../live.js" */
/** @import { Child, Field, JobPath, Keys, Layout, Schemas, Section } from "../types.js" */

/** All other keys are the plugin's. */
const HOST_KEYS = {
  collectors: [
    "plugin",
    "enabled",
    "collection",
    "host",
    "every",
    "cron",
    "time_zone",
    "deliver_to",
    "parameters",
    "post_collect",
  ],
  deliveries: ["plugin", "enabled", "collection", "host", "transformer"],
};

/** The fields of a webhook that the role `configure` may change, besides its transformer's. */
const OPEN_KEYS =
  /^(enabled|transformer|host\..*|batch|batch_format|concurrency|timeout_ms|final_statuses|reply_to)$/;

/** A transformer is a table, or its plugin's name alone.
 * @type {(keys: Keys) => Keys} */
const transformerOf = ({ transformer: own }) =>
  typeof own === "string" ? { plugin: own.trim() } : tableOf(own);

/** A list of transformers, or the short form of a jq step, has no one plugin to choose.
 * @type {(keys: Keys) => boolean} */
const isPipeline = ({ transformer: own }) => Array.isArray(own) || "jq" in tableOf(own);

/** One plugin's part in the job.
 * @typedef {{ role: Schemas["Role"], chooser: Field, plugin: string, version: Field }} Step */

export class JobForm extends ItemForm {
  #descriptions = descriptions();
  #collections = new Memo((connection) =>
    call("get", "/v1/connections/{connection}/collections", { path: { connection } }),
  );

  /**
   * @param {JobPath & { section: Section }} path Without a `job` for a new one.
   * @param {Live<All>} all
   * @param {Live<Schemas["Plugins"]>} plugins
   */
  constructor({ application, section, job }, all, plugins) {
    /** @param {string} name */
    const page = (name) => pageOf({ application, section, job: name });
    super({ application, section, list: "applications", page }, job, {}, () => this.#layout());
    this.application = application;
    this.section = section;
    this.all = all;
    this.plugins = plugins;
  }

  /** @param {AbortSignal} signal */
  async open(signal) {
    const labels = this.#names().map((name) => `${name}@${this.#versionInUse(name)}`);
    await Promise.all(labels.map((label) => this.#descriptions.get(label).promise));
    return super.open(signal);
  }

  #names = () => [...new Set(this.plugins.value.plugins.map(({ name }) => name))];

  #status = () => this.all.value.statuses.find(({ name }) => name === this.application);

  /** From the lowest.
   * @param {string} plugin */
  #versions = (plugin) => this.plugins.value.plugins.filter(({ name }) => name === plugin);

  /** Or else the one that saving would choose.
   * @param {string} plugin */
  #versionInUse(plugin) {
    const versions = this.#versions(plugin);
    const newest = versions.findLast((own) => own.built_in) ?? versions.at(-1);
    return this.#status()?.plugins[plugin] ?? newest?.version ?? "";
  }

  /** @returns {Step[]} */
  #steps() {
    const preset =
      textOf(valueAt(this.all.value.applications, [this.application, "plugin"])) || BUILT_IN;
    const transformer = field("transformer", {
      read: () => transformerOf(this.saved).plugin,
      write: (keys, plugin) => withValue(keys, ["transformer"], plugin),
    });
    const role = this.section === "collectors" ? "collector" : "delivery";
    const hasChooser = this.section !== "collectors" && !isPipeline(this.saved);
    return [
      ...(this.section === "webhooks" ? [] : [this.#step(role, field("plugin", { preset }))]),
      ...(hasChooser ? [this.#step("transformer", transformer)] : []),
    ];
  }

  /** @type {(role: Schemas["Role"], chooser: Field) => Step} */
  #step(role, chooser) {
    const able = this.#names().filter((name) =>
      this.#descriptions.get(`${name}@${this.#versionInUse(name)}`).value?.roles.includes(role),
    );
    /** @type {[unknown, string][]} */
    const none = role === "transformer" ? [[undefined, t("None")]] : [];
    const choices = none.concat(able.map((name) => [name, name]));
    const plugin = this.shown({ ...chooser, choices });
    /** @type {Field} */
    const version = {
      key: `(version of ${role})`,
      label: role === "transformer" ? t("Transformer's version") : t("Version"),
      kind: "choice",
      scope: plugin,
      choices: this.#versions(plugin).map((own) => [own.version, own.version]),
      help: t("All jobs of the application that use this plugin share its version."),
      isFixed: !may("admin"),
      read: () => this.#versionInUse(plugin),
      write: (keys) => keys,
    };
    return { role, chooser: { ...chooser, choices }, plugin, version };
  }

  /** @param {Step} step */
  #description = ({ plugin, version }) =>
    this.#descriptions.get(`${plugin}@${this.shown(version)}`);

  /** @returns {Layout} */
  #layout() {
    const steps = this.#steps();
    const reserved = this.section === "webhooks" ? [] : HOST_KEYS[this.section];
    let base = this.saved;
    // Settings belong to the plugin that they were made for. They come back with it.
    for (const { role } of steps.filter(({ chooser }) => this.isEdited(chooser))) {
      base = only(base, (key) =>
        role === "transformer" ? key !== "transformer" : reserved.includes(key),
      );
    }
    /** @type {(step: Step) => Field[]} */
    const settingsOf = (step) => {
      const described = step.plugin && this.#description(step).value;
      const place = step.role === "transformer" ? OF_TRANSFORMER : { ...OF_JOB, reserved };
      const own = described ? settings(described.schemas[step.role], place, base) : [];
      return own.map((one) => ({ ...one, group: step.role, scope: step.plugin }));
    };
    const choosers = steps.flatMap(({ chooser, plugin, version }) =>
      plugin ? [chooser, version] : [chooser],
    );
    const pipeline = isPipeline(this.saved) ? [field("transformer", { kind: "json" })] : [];
    const isClosed = this.section === "webhooks" && !may("admin");
    const own = this.#own([...choosers, ...pipeline]).map((one) =>
      isClosed && !OPEN_KEYS.test(one.key) ? { ...one, isFixed: true } : one,
    );
    return { base, fields: [...own, ...steps.flatMap(settingsOf)] };
  }

  /** @type {(choosers: Field[]) => Field[]} */
  #own(choosers) {
    const rare = { group: "rare" };
    const enabled = field("enabled");
    const expecting = fields(["host.expect_every", "host.expect_during", "host.time_zone"], rare);
    if (this.section === "webhooks") {
      const help = secretHelp(Boolean(this.savedName));
      return [
        ...fields(["url", "method"]),
        field("secret", { help }),
        ...fields(["batch", "concurrency"]),
        jobsField("reply_to", this.application, this.all.value.jobs),
        ...choosers,
        enabled,
        field("timeout_ms", { ...rare, preset: 30_000 }),
        ...fields(["final_statuses", "batch_format", "signed", "previous_secret"], rare),
        ...fields(["host.lookup", "secret_url", "headers", "secret_headers", "proxy"], rare),
        field("proxy_password", { ...rare, help }),
        ...fields(["oauth2.token_url", "oauth2.client_id", "oauth2.scope"], rare),
        field("oauth2.client_secret", { ...rare, help }),
        ...fields(["verify_certificate", "ca_certificate", "client_certificate"], rare),
        field("client_key", { ...rare, help }),
        ...expecting,
      ];
    }
    const connection = may("admin") && this.#status()?.connection;
    const suggestions = connection ? this.#collections.get(connection).value?.collections : [];
    if (this.section === "deliveries") {
      const collection = field("collection", { label: t("Destination collection"), suggestions });
      return [
        collection,
        ...choosers,
        enabled,
        ...fields(["host.allow_delete", "host.lookup"], rare),
        ...expecting,
      ];
    }
    return [
      field("collection", { suggestions }),
      ...choosers,
      field("every"),
      enabled,
      jobsField("deliver_to", this.application, this.all.value.jobs),
      ...fields(["cron", "time_zone", "parameters", "host.verify_every", "post_collect"], rare),
      ...fields(["host.mark", "host.version_field", "host.shard_key", "host.read_concern"], rare),
      ...expecting,
    ];
  }

  /** The steps whose version is not the one that they would get anyway. */
  #moved = () => this.#steps().filter(({ plugin, version }) => plugin && this.isEdited(version));

  /** The keys for a preview, which names a version beside its plugin. */
  definition() {
    return this.#moved().reduce((keys, { role, plugin, version }) => {
      const label = `${plugin}@${this.shown(version)}`;
      return role === "transformer"
        ? { ...keys, transformer: { ...transformerOf(keys), plugin: label } }
        : { ...keys, plugin: label };
    }, this.keys());
  }

  consequences() {
    const swapped = this.#moved().filter(({ plugin }) => this.#status()?.plugins[plugin]);
    return swapped.map(({ plugin, version }) => {
      const facts = { name: this.application, version: `${plugin}@${this.shown(version)}` };
      return notice(
        t("Every job of {name} that uses this plugin moves to {version}.", facts),
        "warn",
      );
    });
  }

  /**
   * A version is the application's key, so with a new one the job is saved within that: both or neither.
   * @param {boolean} isDry
   */
  async put(isDry) {
    const moved = this.#moved();
    if (moved.length === 0) {
      return super.put(isDry);
    }
    const route = "/v1/applications/{application}";
    const path = { application: this.application };
    const { body: owner, revision } = await request("get", route, { path, exact: true });
    const at = [this.section, keyFor(this.name)];
    if (stringify(valueAt(owner, at)) !== (this.savedName ? stringify(this.saved) : "")) {
      // The server words the refusal.
      await super.put(true);
      throw new Refusal({
        code: "revision_mismatch",
        message: t("It has changed since it was read"),
      });
    }
    const body = moved.reduce(
      (keys, { plugin, version }) => withValue(keys, ["versions", plugin], this.shown(version)),
      withValue(owner, at, this.keys()),
    );
    const applied = await call("put", route, {
      path,
      header: { "If-Match": revision },
      query: { dry_run: isDry },
      body,
    });
    // The version that was last asked for, and swapped away from since, comes back only by a swap.
    const isIgnored = (/** @type {Schemas["Problem"]} */ { code, details }) =>
      code === "setting_ignored" && moved.some(({ plugin }) => details.plugin === plugin);
    for (const { details } of applied.warnings.filter(isIgnored)) {
      const wish = { plugin: `${details.plugin}@${details.asked}` };
      await call("put", `${route}/plugin`, { path, query: { dry_run: isDry }, body: wish });
    }
    return { ...applied, warnings: applied.warnings.filter((own) => !isIgnored(own)) };
  }

  /** @returns {Child} */
  content() {
    /** @param {Step} step */
    const ofStep = (step) => {
      const { value, problem: failure } = this.#description(step);
      const own = value
        ? this.fields(step.role)
        : failure
          ? problem(failure)
          : working(t("Loading…"));
      return own && card(t("Settings of {name}", { name: step.plugin }), own);
    };
    return [
      card(t("Definition"), this.fields()),
      this.#steps().map((step) => step.plugin && ofStep(step)),
      card(h("h2", null, t("More options")), this.fields("rare")),
    ];
  }
}

/** A job's own settings stand beside the host's keys. */
const OF_JOB = {
  prefix: "",
  read: (/** @type {Keys} */ keys) => keys,
  write: (/** @type {Keys} */ _, /** @type {Keys} */ table) => table,
};

const OF_TRANSFORMER = {
  prefix: "transformer.settings.",
  reserved: [],
  read: (/** @type {Keys} */ keys) => tableOf(transformerOf(keys).settings),
  write: (/** @type {Keys} */ keys, /** @type {Keys} */ table) => ({
    ...keys,
    transformer: { ...transformerOf(keys), settings: table },
  }),
};
