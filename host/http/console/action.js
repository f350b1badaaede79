// Buttons, the questions that they ask, and the word of what they did.

import { problemsOf } from "./api.js";
import { h } from "./dom.js";
import { redraw, refresh } from "./live.js";
import { notice } from "./parts.js";
import { moment } from "./words.js";

/** @import { Form } from "./form.js" */
/** @import { Child, Problem, Subject, View } from "./types.js" */
/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} [body] What will follow.
 * @property {string} verb The text of the button that agrees.
 * @property {boolean} [isHarmful]
 * @property {Form} [form]
 * @property {() => Promise<unknown>} [act] If it fails, the question stays open and says why.
 */

/** What lies over the screen. The frame draws it. */
export const overlay = {
  /** @type {{ view?: View, problems: Problem[], tone: string, subject?: Subject } | null} */
  news: null,
  /** Whether the news is for the screen that comes next. */
  isCarried: false,
  /** @type {(Question & { answer: (isAgreed: boolean) => void }) | null} */
  question: null,
};

/**
 * Says what was done and when. That stays true, whatever happens next.
 * @param {() => string} text
 * @param {Problem[]} [warnings]
 * @param {Subject} [subject]
 */
export function announce(text, warnings = [], subject = undefined) {
  const at = Date.now();
  const view = () => notice([text(), " ", h("small", null, moment(at))]);
  overlay.news = { view, problems: warnings, tone: "warn", subject };
}

/** Goes to a screen, and takes the news along.
 * @param {string} route */
export function go(route) {
  overlay.isCarried = true;
  if (location.hash === `#${route}`) {
    dispatchEvent(new Event("hashchange"));
  } else {
    location.hash = route;
  }
}

/**
 * Resolves with whether the operator has agreed, and the action is done.
 * @param {Question} question
 * @returns {Promise<boolean>}
 */
export function ask(question) {
  overlay.question?.answer(false);
  return new Promise((resolve) => {
    /** @param {boolean} isAgreed */
    const answer = (isAgreed) => {
      overlay.question = null;
      redraw();
      resolve(isAgreed);
    };
    overlay.question = { ...question, answer };
    redraw();
  });
}

/**
 * Does some work with its control marked as busy, tells of a failure, and has the screen catch up.
 * @param {Event} event
 * @param {() => unknown} work
 * @param {Subject} [subject]
 */
export async function perform(event, work, subject) {
  const control = event.currentTarget;
  event.preventDefault();
  if (!(control instanceof Element) || control.ariaBusy) {
    return;
  }
  control.ariaBusy = "true";
  overlay.news = null;
  redraw();
  try {
    await work();
  } catch (thrown) {
    overlay.news = { problems: problemsOf(thrown), tone: "bad", subject };
  }
  control.ariaBusy = null;
  redraw();
  await refresh();
}

/**
 * The one of the class `submit` is also what Enter does in its form.
 * @param {string} text
 * @param {() => unknown} work
 * @param {string} [classes]
 * @param {Subject} [subject]
 */
export function button(text, work, classes = "", subject = undefined) {
  const type = classes.includes("submit") ? "submit" : "button";
  /** @param {Event} event */
  const onclick = (event) => perform(event, work, subject);
  return h(`button.${classes}`, { type, onclick }, text);
}

/**
 * A button that asks for a file.
 * @param {string} text
 * @param {string} accept
 * @param {(file: File) => unknown} work
 */
export function fileButton(text, accept, work) {
  /** @param {Event & { currentTarget: HTMLInputElement }} event */
  const onchange = (event) => {
    const file = event.currentTarget.files?.[0];
    // The same file may be chosen again.
    event.currentTarget.value = "";
    return file && perform(event, () => work(file));
  };
  return h("label.button", null, text, h("input.unseen", { type: "file", accept, onchange }));
}
