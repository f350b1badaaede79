// The form of a connection, an application, a mirror or a job: naming, following and saving it.

import { announce, ask, button, go } from "./action.js";
import { rename } from "./actions/applications.js";
import { call, may, request } from "./api.js";
import { h } from "./dom.js";
import { Form, mistake } from "./form.js";
import { stringify } from "./json.js";
import { watch } from "./live.js";
import { link, notice, soft } from "./parts.js";
import { consequences, listOf } from "./plan.js";
import { problem } from "./problem.js";
import { t } from "./words.js";

/** @import { Live } from "./live.js" */
/** @import { Child, Field, Keys, Layout, Problem, Schemas, Section } from "./types.js" */
/**
 * @typedef {object} Kind
 * @property {"connections" | "applications" | "mirrors" | Section} section
 * @property {string} [application] That of a job.
 * @property {string} list The screen that lists such items.
 * @property {(name: string) => string} [page] Where a new one leads; by default the list.
 */
/** @typedef {{ body: Keys, revision: string }} Saved */

/** @type {Set<ItemForm>} */
const opened = new Set();

/** Whether leaving the screen would lose what somebody has typed. */
export const hasUnsavedEdits = () => [...opened].some((form) => form.isDirty);

export class ItemForm extends Form {
  /** @type {Live<Saved> | undefined} */
  #live;
  /** What the edits were made on. A save is refused if the item has left it. */
  revision = "";

  /**
   * @param {Kind} kind
   * @param {string | undefined} name Absent for a new item.
   * @param {Keys} fresh The keys of a new one.
   * @param {(form: ItemForm) => Layout} describe
   */
  constructor(kind, name, fresh, describe) {
    super(fresh, () => {
      const { base, fields } = describe(this);
      return { base, fields: [!name && nameField(), ...fields] };
    });
    this.kind = kind;
    this.savedName = name;
    this.isFixed = !may(kind.application ? "configure" : "admin");
  }

  /** @param {AbortSignal} signal */
  async open(signal) {
    if (this.savedName) {
      const { route, path } = this.at();
      this.#live = await watch(signal, () => request("get", route, { path, exact: true }));
      this.#follow();
    }
    if (!signal.aborted) {
      opened.add(this);
      signal.addEventListener("abort", () => opened.delete(this));
    }
    return this;
  }

  /** Takes on what others have saved meanwhile, unless they changed a field that is edited here. */
  #follow() {
    const now = this.#live?.value;
    if (now && now.revision !== this.revision && !(this.revision && this.clashesWith(now.body))) {
      this.saved = now.body;
      this.revision = now.revision;
    }
  }

  get name() {
    return this.savedName ?? this.shown(nameField()).trim();
  }

  /** Whom its problems are about. */
  get subject() {
    const { section, application } = this.kind;
    if (section === "connections") {
      return { connection: this.savedName };
    }
    return application ? { application, job: this.name } : { application: this.savedName };
  }

  /** Its route, and the values for that. */
  at(name = this.name) {
    const { section, application = name } = this.kind;
    const route =
      section === "connections"
        ? /** @type {const} */ ("/v1/connections/{connection}")
        : section === "applications" || section === "mirrors"
          ? /** @type {const} */ (`/v1/${section}/{application}`)
          : /** @type {const} */ (`/v1/applications/{application}/${section}/{job}`);
    return { route, path: { connection: name, application, job: name } };
  }

  keyPath(name = this.name) {
    const { section, application } = this.kind;
    return `${application ? `applications.${application}.` : ""}${section}.${name}`;
  }

  /** @param {Problem} found */
  placeOf(found) {
    const isOfName =
      found.details.reason === "taken" ||
      (found.details.reason === "name" && found.field === this.keyPath());
    return isOfName && !this.savedName ? nameField().key : super.placeOf(found);
  }

  /** @param {{ problem: Problem, tone: string }} note */
  draw({ problem: found, tone }) {
    return problem(found, tone, { ...this.subject, isForeseen: this.isDirty });
  }

  /**
   * Sends the keys, on condition that nobody has saved others since they were read.
   * @param {boolean} isDry
   * @returns {Promise<Schemas["Applied"]>}
   */
  put(isDry) {
    const { route, path } = this.at();
    const header = this.savedName ? { "If-Match": this.revision } : { "If-None-Match": "*" };
    return call("put", route, { path, header, query: { dry_run: isDry }, body: this.keys() });
  }

  /** What will follow from saving, beyond what the server says.
   * @returns {Child[]} */
  consequences() {
    return [];
  }

  /** Resolves with whether it was saved. */
  async save() {
    const { name, subject } = this;
    const applied = await this.attempt(async () => {
      // A browser would take these two for steps of the path.
      if (["", ".", ".."].includes(name)) {
        throw mistake(nameField().key, t("Give it a name"));
      }
      const { changes } = await this.put(true);
      const following = [...consequences(changes), ...this.consequences()];
      const question = { title: t("Save {name}?", { name }), body: following, verb: t("Save") };
      return following.length === 0 || (await ask(question)) ? this.put(false) : undefined;
    });
    if (applied) {
      announce(() => t("{name} was saved.", { name }), applied.warnings, subject);
      await this.#live?.refresh();
      this.forgetEdits();
      this.#follow();
      if (!this.savedName) {
        go(this.kind.page?.(name) ?? this.kind.list);
      }
    }
    return Boolean(applied);
  }

  async #remove() {
    const { name } = this;
    const { route, path } = this.at();
    const header = { "If-Match": this.revision };
    const { changes } = await call("delete", route, { path, header, query: { dry_run: true } });
    await ask({
      title: t("Delete {name}?", { name }),
      body: [
        listOf(changes),
        changes.some(({ kind }) => kind === "collector") &&
          soft(t("A collector's checkpoints go with it.")),
        this.kind.section === "mirrors" && soft(t("The copy stays as it is.")),
      ],
      verb: t("Delete"),
      isHarmful: true,
      act: async () => {
        const { warnings } = await call("delete", route, { path, header });
        this.forgetEdits();
        announce(() => t("{name} was deleted.", { name }), warnings);
        go(this.kind.list);
      },
    });
  }

  /** A connection cannot be renamed, and unsaved edits would be lost. */
  #renaming() {
    const { section, application = this.name } = this.kind;
    if (!may("admin") || section === "connections" || !this.savedName || this.isDirty) {
      return null;
    }
    const item =
      section === "applications" || section === "mirrors"
        ? { isMirror: section === "mirrors" }
        : { section, job: this.name };
    return button(t("Rename"), () => rename({ application, ...item }));
  }

  /**
   * @param {() => Child} content
   * @param {Child[]} buttons Those beside Save.
   */
  view(content, ...buttons) {
    this.#follow();
    const now = this.#live?.value;
    const takeTheirs = button(t("Drop my changes"), () => this.forgetEdits(), "inline");
    const clash =
      now && now.revision !== this.revision && stringify(now.body) !== stringify(this.saved);
    const actions = h(
      "div.row.saving",
      null,
      button(t("Save"), () => this.save(), "primary.submit"),
      buttons,
      link(t("Cancel"), this.kind.list, "button"),
      h("small.grow", null, this.isDirty && t("There are unsaved changes.")),
      this.#renaming(),
      this.savedName && button(t("Delete"), () => this.#remove(), "danger"),
    );
    return h(
      "form.stack",
      null,
      content(),
      clash &&
        notice(
          [t("Somebody else has changed a field that you are editing."), " ", takeTheirs],
          "warn",
        ),
      this.foot(),
      !this.isFixed && actions,
    );
  }
}

/** A name is no key of its item.
 * @returns {Field} */
const nameField = () => ({ key: "(name)", label: t("Name"), write: (keys) => keys });
