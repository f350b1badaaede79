// Pausing and renaming an application or a job, and changing its revision or a plugin's version.

import { announce, ask, go } from "../action.js";
import { Refusal, call } from "../api.js";
import { h } from "../dom.js";
import { Form } from "../form.js";
import { pageOf } from "../jobs.js";
import { textOf } from "../json.js";
import { address, brief, figures, notice, soft, table } from "../parts.js";
import { planOf } from "../plan.js";
import { count, t } from "../words.js";

/** @import { Child, JobPath, Schemas, Section } from "../types.js" */

const ROUTE = "/v1/applications/{application}";

/**
 * @param {{ application: string, section?: Section, job?: string }} item
 * @param {boolean} isEnabled
 */
export async function enable({ application, section, job }, isEnabled) {
  const verb = isEnabled ? "resume" : "pause";
  await (section && job
    ? call("post", `${ROUTE}/${section}/{job}/${verb}`, { path: { application, job } })
    : call("post", `${ROUTE}/${verb}`, { path: { application } }));
  const name = job ? `${application}/${job}` : application;
  announce(() =>
    isEnabled ? t("{name} was resumed.", { name }) : t("{name} was paused.", { name }),
  );
}

/** @type {(name: string, swap?: Schemas["Swap"] | null) => void} */
function tell(name, swap) {
  const text = () =>
    swap
      ? t("{name} was moved to {version}.", { name, version: `${swap.plugin}@${swap.to}` })
      : t("{name} was left on its version.", { name });
  announce(text, swap?.warnings, { application: name });
}

/**
 * @param {string} application
 * @param {Schemas["Label"]} wish
 * @param {Child} [findings] What a trial has shown.
 */
export async function swap(application, wish, findings) {
  const path = { application };
  const foreseen = await call("put", `${ROUTE}/plugin`, {
    path,
    query: { dry_run: true },
    body: wish,
  });
  const form = new Form({ probation: wish.probation }, () => ({
    fields: [
      {
        key: "probation",
        label: t("Roll it back by itself if it does worse"),
        kind: "flag",
        preset: true,
      },
    ],
  }));
  await ask({
    title: t("Swap {name} to {version}?", { name: application, version: wish.plugin }),
    body: [findings, foreseen.swap?.warnings.map(Form.foresee)],
    verb: t("Swap"),
    form,
    act: async () => {
      const body = { plugin: wish.plugin, probation: form.keys().probation !== false };
      tell(application, (await call("put", `${ROUTE}/plugin`, { path, body })).swap);
    },
  });
}

/**
 * Runs a version on recent traffic, and offers the swap with what differs.
 * @param {string} application
 * @param {string} plugin
 */
export async function trySwap(application, plugin) {
  const asking = { path: { application }, body: { plugin }, exact: true };
  await swap(
    application,
    { plugin },
    differences(await call("post", `${ROUTE}/plugin/try`, asking)),
  );
}

/** @type {(trial: Schemas["Trial"]) => Child} */
function differences({ compared, different, failed, examples, current, candidate, warnings }) {
  /** @param {Schemas["Cost"]} cost */
  const took = ({ ms }) => `${count(Number(textOf(ms)))} ms`;
  const example = (/** @type {Schemas["Divergence"]} */ own) => [
    h("h3", null, own.job, " ", h("code.soft", null, own.id)),
    own.current_problem && [
      soft(t("The version in use refuses it:")),
      Form.foresee(own.current_problem),
    ],
    own.problem && Form.foresee(own.problem),
    table(own.fields, (_, at) => at, {
      [t("Field")]: ({ path }) => h("code", null, path),
      [current.version]: (change) => brief(change.current),
      [candidate.version]: (change) => brief(change.candidate),
    }),
  ];
  return [
    figures({
      [t("Compared")]: count(compared),
      [t("Different")]: count(different),
      [t("Failed")]: count(failed),
      [t("Time, now and then")]: `${took(current)} → ${took(candidate)}`,
    }),
    compared === 0 && notice(t("There was nothing to compare, so this proves nothing."), "warn"),
    warnings.map(Form.foresee),
    examples.map(example),
  ];
}

/**
 * Makes the dry run of a rollback, and makes it again with `rewind` if the server asks for that.
 * @template T
 * @param {(rewind: boolean) => Promise<T>} dryRun
 * @returns {Promise<{ foreseen: T, rewind: boolean }>}
 */
async function foresee(dryRun, rewind = false) {
  try {
    return { foreseen: await dryRun(rewind), rewind };
  } catch (thrown) {
    if (thrown instanceof Refusal && thrown.problem.details.reason === "rewind" && !rewind) {
      return foresee(dryRun, true);
    }
    throw thrown;
  }
}

const rewinding = () =>
  notice(
    t("It goes back to the last checkpoint that it can read, so messages will repeat."),
    "warn",
  );

/**
 * Undoes a swap.
 * @param {string} application
 * @param {Schemas["Rollback"]} wish
 */
export async function rollBack(application, wish) {
  /** @type {(rewind: boolean, isDry?: boolean) => Promise<Schemas["Swapped"]>} */
  const send = (rewind, isDry = true) =>
    call("post", `${ROUTE}/plugin/rollback`, {
      path: { application },
      query: { dry_run: isDry },
      body: { ...wish, rewind },
    });
  const { foreseen, rewind } = await foresee(send, wish.rewind);
  const version = `${foreseen.swap?.plugin}@${foreseen.swap?.to}`;
  await ask({
    title: t("Roll {name} back to {version}?", { name: application, version }),
    body: [rewind && rewinding(), foreseen.swap?.warnings.map(Form.foresee)],
    verb: t("Roll back"),
    isHarmful: rewind,
    act: async () => tell(application, (await send(rewind, false)).swap),
  });
}

/**
 * Goes back to an earlier revision, unless another is saved while the question is open.
 * @param {string} application
 * @param {Schemas["RollingBack"]} wish
 */
export async function restore(application, wish) {
  /** @type {(body: Schemas["RollingBack"], isDry: boolean) => Promise<Schemas["RolledBack"]>} */
  const send = (body, isDry) =>
    call("post", `${ROUTE}/rollback`, {
      path: { application },
      query: { dry_run: isDry },
      body,
      exact: true,
    });
  const { foreseen, rewind } = await foresee(
    (asked) => send({ ...wish, rewind: asked }, true),
    wish.rewind,
  );
  const { from, to, changes } = foreseen;
  const facts = { name: application, number: to };
  await ask({
    title: t("Roll {name} back to revision {number}?", facts),
    body: [rewind && rewinding(), planOf(foreseen)],
    verb: t("Roll back"),
    isHarmful: rewind || changes.some(({ change }) => change === "removed"),
    act: async () => {
      const { warnings } = await send({ from, to, rewind }, false);
      announce(() => t("{name} was rolled back to revision {number}.", facts), warnings, {
        application,
      });
    },
  });
}

/**
 * Asks for the new name of an application, a mirror or a job, and then goes to its page.
 * @param {{ application: string, section?: Section, job?: string, isMirror?: boolean }} item
 * @param {string} [suggestion]
 */
export function rename({ application, section, job, isMirror }, suggestion) {
  const former = job ?? application;
  const form = new Form({ name: suggestion ?? former }, () => ({
    fields: [{ key: "name", label: t("New name") }],
  }));
  return ask({
    title: t("Rename {name}?", { name: former }),
    body: soft(
      t("Its messages and checkpoints follow it. Programs that call it must use the new name."),
    ),
    verb: t("Rename"),
    form,
    act: async () => {
      const name = textOf(form.keys().name).trim();
      const body = { name };
      const { warnings } = await (section && job
        ? call("post", `${ROUTE}/${section}/{job}/rename`, { path: { application, job }, body })
        : call("post", `${ROUTE}/rename`, { path: { application }, body }));
      announce(() => t("{former} was renamed to {name}.", { former, name }), warnings);
      go(
        section
          ? pageOf({ application, section, job: name.replace(`${application}/`, "") })
          : address`${isMirror ? "mirror" : "application"}/${name}`,
      );
    },
  });
}

/**
 * Deletes a job that was left out of its application, and so has no page.
 * @param {JobPath & { kind?: string }} job
 */
export async function deleteJob({ application, job, kind }) {
  const section =
    kind === "collector" ? "collectors" : kind === "webhook" ? "webhooks" : "deliveries";
  const route = /** @type {const} */ (`${ROUTE}/${section}/{job}`);
  const path = { application, job };
  const name = `${application}/${job}`;
  const { warnings } = await call("delete", route, { path, query: { dry_run: true } });
  await ask({
    title: t("Delete {name}?", { name }),
    body: warnings.map(Form.foresee),
    verb: t("Delete"),
    isHarmful: true,
    act: async () => {
      const done = await call("delete", route, { path });
      announce(() => t("{name} was deleted.", { name }), done.warnings);
    },
  });
}
