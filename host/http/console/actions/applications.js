// Pausing an application or a job, and changing the version of its plugin.

import { announce, ask } from "../action.js";
import { Refusal, call } from "../api.js";
import { h } from "../dom.js";
import { Form } from "../form.js";
import { textOf } from "../json.js";
import { brief, figures, notice, soft, table } from "../parts.js";
import { count, t } from "../words.js";

/** @import { Child, Schemas, Section } from "../types.js" */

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
 * @param {string} application
 * @param {Schemas["Rollback"]} body
 * @returns {Promise<void>}
 */
export async function rollBack(application, body) {
  const path = { application };
  const route = /** @type {const} */ (`${ROUTE}/plugin/rollback`);
  let foreseen;
  try {
    foreseen = await call("post", route, { path, query: { dry_run: true }, body });
  } catch (thrown) {
    if (thrown instanceof Refusal && thrown.problem.details.reason === "rewind" && !body.rewind) {
      return rollBack(application, { ...body, rewind: true });
    }
    throw thrown;
  }
  const version = `${foreseen.swap?.plugin}@${foreseen.swap?.to}`;
  const rewinding = t(
    "It goes back to the last checkpoint that it can read, so messages will repeat.",
  );
  await ask({
    title: t("Roll {name} back to {version}?", { name: application, version }),
    body: body.rewind && notice(rewinding, "warn"),
    verb: t("Roll back"),
    isHarmful: body.rewind,
    act: async () => tell(application, (await call("post", route, { path, body })).swap),
  });
}
