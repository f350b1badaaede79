// The frame: the menu, the screen that the address names, and what lies over that.

import { ask, button, overlay } from "./action.js";
import { may, problemsOf, session } from "./api.js";
import { h, render } from "./dom.js";
import { Form } from "./form.js";
import { hasUnsavedEdits } from "./item.js";
import { redraw, refresh, stalest } from "./live.js";
import { heading, notice, row, soft, working } from "./parts.js";
import { problem } from "./problem.js";
import { application, applications } from "./screens/applications.js";
import { audit } from "./screens/audit.js";
import { connection, connections } from "./screens/connections.js";
import { doctor } from "./screens/doctor.js";
import { revisions } from "./screens/history.js";
import { job } from "./screens/job.js";
import { message } from "./screens/message.js";
import { messages } from "./screens/messages.js";
import { mirror } from "./screens/mirror.js";
import { mirrors } from "./screens/mirrors.js";
import { overview } from "./screens/overview.js";
import { plugin, plugins } from "./screens/plugins.js";
import { Gate } from "./screens/sign-in.js";
import { roleName, tokens } from "./screens/tokens.js";
import { age, language, switchLanguage, t } from "./words.js";

/** @import { Child, Screen, View } from "./types.js" */

/**
 * The menu. Each entry has its screens by the first part of their address, and its own first.
 * @returns {{ text: string, role?: "operate" | "admin", screens: Record<string, Screen> }[]}
 */
const entries = () => [
  { text: t("Overview"), screens: { overview } },
  { text: t("Connections"), screens: { connections, connection } },
  { text: t("Applications"), screens: { applications, application, history: revisions, job } },
  { text: t("Messages"), role: "operate", screens: { messages, message } },
  { text: t("Mirrors"), screens: { mirrors, mirror } },
  { text: t("Plugins"), screens: { plugins, plugin } },
  { text: t("Doctor"), screens: { doctor } },
  { text: t("Tokens"), role: "admin", screens: { tokens } },
  { text: t("Audit"), role: "operate", screens: { audit } },
];

/** The screen that is shown. It outlasts a token that expires, so no form is lost with that. */
let current = {
  hash: "",
  name: "",
  life: new AbortController(),
  view: /** @type {View | null} */ (null),
};

const gate = new Gate(() => (current.view ? refresh() : open()));

async function open() {
  const [route, query] = location.hash.slice(1).split("?");
  const [wanted, ...parts] = route.split("/");
  const all = Object.assign({}, ...entries().map((entry) => entry.screens));
  const name = Object.hasOwn(all, wanted) ? wanted : "overview";
  /** @type {Screen} */
  const screen = all[name];
  // A new filter on the same screen leaves the old results up until there are new ones.
  const isSame = route === current.hash.slice(1).split("?")[0] && current.view !== null;
  current.life.abort();
  const own = {
    hash: location.hash,
    name,
    life: new AbortController(),
    view: isSame ? current.view : null,
  };
  current = own;
  overlay.news = overlay.isCarried ? overlay.news : null;
  overlay.isCarried = false;
  overlay.question?.answer(false);
  redraw();
  try {
    const { signal } = own.life;
    own.view = await screen({
      parts: parts.map(decodeURIComponent),
      query: new URLSearchParams(query),
      signal,
    });
  } catch (thrown) {
    const again = () => button(t("Try again"), open);
    const found = problemsOf(thrown);
    own.view =
      session.caller &&
      (() => [heading(t("This page cannot be shown"), again()), problem(found[0])]);
  }
  if (own === current) {
    draw();
    if (!isSame) {
      document.querySelector("h1")?.focus();
      scrollTo(0, 0);
    }
  }
}

const mayLeave = async () =>
  !hasUnsavedEdits() ||
  ask({
    title: t("Leave without saving?"),
    body: soft(t("What you have typed here will be lost.")),
    verb: t("Leave"),
    isHarmful: true,
  });

async function navigate() {
  const wanted = location.hash;
  if (hasUnsavedEdits()) {
    history.replaceState(null, "", current.hash);
    if (!(await mayLeave())) {
      return;
    }
    history.replaceState(null, "", wanted);
  }
  await (session.caller && open());
}

async function signOut() {
  if (await mayLeave()) {
    session.end();
    current.life.abort();
    current.view = null;
  }
}

function draw() {
  document.documentElement.lang = language();
  const tongue = button(language() === "en" ? "Português" : "English", switchLanguage);
  render(
    document.body,
    session.caller ? [menu(tongue), main(), dialog()] : gate.view(brand(), tongue),
  );
  const title = session.caller && document.querySelector("h1")?.textContent;
  document.title = title ? `${title} · Eclusa` : "Eclusa";
  /** @type {HTMLDialogElement | null} */
  const closed = document.querySelector("dialog:not([open])");
  closed?.showModal();
}

const brand = () =>
  h(
    "span.brand",
    null,
    h("img", { src: "console/icon.svg", alt: "", width: 28, height: 28 }),
    "Eclusa",
  );

/** @param {Child} tongue */
function menu(tongue) {
  const links = entries().map(({ text, role, screens }) => {
    const attributes = {
      href: `#${Object.keys(screens)[0]}`,
      "aria-current": Object.hasOwn(screens, current.name) && "page",
    };
    return may(role ?? "view") && h("a", attributes, text);
  });
  const who = session.caller && h("small", null, roleName(session.caller.role));
  return h(
    "nav",
    null,
    brand(),
    links,
    h("div.tools", null, who, tongue, button(t("Sign out"), signOut)),
  );
}

function main() {
  const stale = stalest();
  const doubt = stale && [
    stale.problem
      ? problem(stale.problem)
      : notice(h("strong", null, t("Eclusa does not answer")), "bad"),
    notice(
      t("What you see is {age} old, and may no longer be true.", { age: age(stale.at) }),
      "warn",
    ),
  ];
  const key = current.hash.split("?")[0];
  return h(
    "main",
    null,
    h("div.news", { role: "status" }, doubt, news()),
    h(`div.stack.${stale ? "stale" : ""}`, { key }, current.view?.() ?? working(t("Loading…"))),
  );
}

function news() {
  if (!overlay.news) {
    return null;
  }
  const { view, problems, tone, subject } = overlay.news;
  const all = h(
    "div.stack",
    null,
    view?.(),
    problems.map((found) => problem(found, tone, subject)),
  );
  return h(
    "div.told",
    null,
    all,
    button(t("Close"), () => (overlay.news = null)),
  );
}

function dialog() {
  if (!overlay.question) {
    return null;
  }
  const question = overlay.question;
  question.form ??= new Form({}, () => ({ fields: [] }));
  const { title, body, verb, isHarmful, form, act, answer } = question;
  const agree = () =>
    form.attempt(async () => {
      await act?.();
      answer(true);
    });
  const decline = () => answer(false);
  const buttons = row(
    h("button", { type: "button", onclick: decline, autofocus: isHarmful }, t("Cancel")),
    button(verb, agree, isHarmful ? "danger.submit" : "primary.submit"),
  );
  return h(
    "dialog",
    { key: title, "aria-labelledby": "question", onclose: decline },
    h(
      "form.stack",
      null,
      h("h2", { id: "question" }, title),
      body,
      form.fields(),
      form.foot(),
      buttons,
    ),
  );
}

Form.show = problem;
addEventListener("redraw", draw);
addEventListener("hashchange", navigate);
addEventListener("beforeunload", (event) => hasUnsavedEdits() && event.preventDefault());
document.addEventListener("visibilitychange", () => session.caller && refresh());
// Ages go on, also while no answer comes.
setInterval(redraw, 1000);
await gate.resume();
