// A form holds what was saved and, apart from that, what was edited. What it sends is the first with
// the second laid over it, so a key that was not touched, or has no field, stays exactly as it was.

import { Refusal, problemsOf } from "./api.js";
import { control, spell, valueOf } from "./controls.js";
import { h } from "./dom.js";
import { valueAt, withValue } from "./json.js";
import { redraw } from "./live.js";
import { language } from "./words.js";

/** @import { Child, Field, Keys, Layout, Problem, Subject } from "./types.js" */
/** @typedef {{ problem: Problem, tone: string, key?: string, language: string }} Note */

let formCount = 0;

export class Form {
  /** How a problem is drawn. The frame sets it, since its buttons open forms in turn.
   * @type {(problem: Problem, tone: string, subject?: Subject) => Child} */
  static show = (problem) => problem.message;

  /** A warning of what a change would lead to.
   * @param {Problem} problem */
  static foresee = (problem) => Form.show(problem, "warn", { isForeseen: true });

  #id = `form-${formCount++}`;
  #describe;
  /** @type {Map<string, string>} What each control holds, where that is not what was saved. */
  #edits = new Map();
  /** @type {Note[]} */
  #notes = [];
  isFixed = false;

  /**
   * @param {Keys} saved
   * @param {(form: Form) => Layout} describe
   */
  constructor(saved, describe) {
    this.saved = saved;
    this.#describe = describe;
  }

  #layout() {
    const { base = this.saved, fields } = this.#describe(this);
    return { base, fields: fields.filter((field) => field !== false) };
  }

  /** The text of a field's control.
   * @param {Field} field */
  shown(field, base = this.saved) {
    return this.#edits.get(idOf(field)) ?? spell(field, read(field, base));
  }

  /** @param {Field} field */
  isEdited(field) {
    return this.#edits.has(idOf(field));
  }

  get isDirty() {
    return this.#layout().fields.some((field) => this.isEdited(field));
  }

  /** It differs whenever what is shown does, so a result can tell whether it still applies. */
  get signature() {
    const { base, fields } = this.#layout();
    return JSON.stringify([language(), base, fields.map((field) => this.shown(field, base))]);
  }

  /** What is shown, as keys. It throws if a control holds what cannot be one. */
  keys() {
    const { base, fields } = this.#layout();
    const edited = fields.filter((field) => this.isEdited(field));
    return edited.reduce((keys, field) => {
      const value = valueOf(field, this.shown(field, base));
      return field.write ? field.write(keys, value) : withValue(keys, field.key.split("."), value);
    }, base);
  }

  /** Whether these keys differ from the saved ones in a field that is edited too.
   * @param {Keys} keys */
  clashesWith(keys) {
    /** @param {Field} field */
    const differs = (field) =>
      spell(field, read(field, keys)) !== spell(field, read(field, this.saved));
    return this.#layout().fields.some((field) => this.isEdited(field) && differs(field));
  }

  forgetEdits() {
    this.#edits.clear();
  }

  /** Where the keys are in the configuration. A problem's `field` begins with it. */
  keyPath() {
    return "";
  }

  /**
   * Runs some work, and puts each problem that it throws beside its field.
   * @template T
   * @param {() => Promise<T>} work
   * @returns {Promise<T | undefined>}
   */
  async attempt(work) {
    this.#notes = [];
    try {
      return await work();
    } catch (thrown) {
      this.note(problemsOf(thrown), "bad");
      setTimeout(() => this.#reveal());
      return undefined;
    }
  }

  /** @type {(problems: Problem[], tone: string) => void} */
  note(problems, tone) {
    const notes = problems.map((problem) => ({ problem, tone, key: this.placeOf(problem) }));
    this.#notes.push(...notes.map((note) => ({ ...note, language: language() })));
    redraw();
  }

  /** The key of the field that a problem belongs beside.
   * @param {Problem} problem */
  placeOf({ field }) {
    const prefix = `${this.keyPath()}.`;
    const key = field?.startsWith(prefix) ? field.slice(prefix.length) : (field ?? "");
    const { fields } = this.#layout();
    const holders = fields.filter((own) => `${key}.`.startsWith(`${own.key}.`));
    const nearest = holders.toSorted((a, b) => b.key.length - a.key.length).at(0);
    const isOwn = key !== field || !/^(applications|connections|mirrors)\./.test(key);
    const covering = fields.find((own) => key && isOwn && own.covers?.(key));
    return (nearest?.key === key ? nearest : (covering ?? nearest))?.key;
  }

  #reveal() {
    const first = document.querySelector(`[id^="${this.#id}-"]:is([aria-invalid], .foot)`);
    first?.scrollIntoView({ block: "center" });
    if (first instanceof HTMLElement) {
      first.focus({ preventScroll: true });
    }
  }

  /** Those that were worded in another language, or whose field has gone, are not beside one.
   * @param {(note: Note) => boolean} isWanted */
  #shownNotes(isWanted) {
    return this.#notes.filter((note) => note.language === language() && isWanted(note));
  }

  /** @param {Note} note */
  draw({ problem, tone }) {
    return Form.show(problem, tone);
  }

  /** The problems that belong to no field. */
  foot() {
    const notes = this.#shownNotes((note) => note.key === undefined);
    const attributes = { id: `${this.#id}-foot`, role: "alert", tabindex: -1 };
    return (
      notes.length > 0 &&
      h(
        "div.stack.foot",
        attributes,
        notes.map((note) => this.draw(note)),
      )
    );
  }

  /** The fields of one group; `false` if it has none.
   * @param {string} [group] */
  fields(group) {
    const { base, fields } = this.#layout();
    const own = fields.filter((field) => field.group === group);
    return (
      own.length > 0 &&
      h(
        "div.fields",
        null,
        own.map((field) => this.#field(field, base)),
      )
    );
  }

  /**
   * @param {Field} field
   * @param {Keys} base
   */
  #field(field, base) {
    const notes = this.#shownNotes((note) => note.key === field.key);
    /** @param {string} text */
    const edit = (text) => {
      if (text === spell(field, read(field, base))) {
        this.#edits.delete(idOf(field));
      } else {
        this.#edits.set(idOf(field), text);
      }
      this.#notes = this.#notes.filter((note) => note.key !== field.key && note.key !== undefined);
      redraw();
    };
    return control(field, {
      id: `${this.#id}-${encodeURIComponent(idOf(field))}`,
      text: this.shown(field, base),
      isFixed: this.isFixed || Boolean(field.isFixed),
      isInvalid: notes.some((note) => note.tone === "bad"),
      notes: notes.map((note) => this.draw(note)),
      edit,
    });
  }
}

/** Refuses what a field holds, before the server is asked.
 * @type {(key: string, message: string) => Refusal} */
export const mistake = (key, message) =>
  new Refusal({ code: "config_invalid", message, field: key });

/** @type {(field: Field) => string} */
const idOf = ({ scope = "", key }) => `${scope} ${key}`;

/** @type {(field: Field, keys: Keys) => unknown} */
const read = (field, keys) => (field.read ? field.read(keys) : valueAt(keys, field.key.split(".")));
