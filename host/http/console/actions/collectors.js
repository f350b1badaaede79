// What an operator can do to a collector. Each asks first if it can lose or repeat anything.

import { announce, ask } from "../action.js";
import { call } from "../api.js";
import { Form } from "../form.js";
import { namesOf, tableOf } from "../json.js";
import { soft } from "../parts.js";
import { count, t } from "../words.js";

/** @import { Field, JobPath, Keys } from "../types.js" */

const ROUTE = "/v1/applications/{application}/collectors/{job}";

/** @type {(path: JobPath) => { name: string }} */
const named = ({ application, job }) => ({ name: `${application}/${job}` });

/** A field for each of a collector's parameters.
 * @type {(keys: Keys) => Field[]} */
export const parameterFields = (keys) =>
  namesOf(keys.parameters).length === 0
    ? []
    : [
        {
          key: "parameters",
          label: t("Values of the parameters"),
          kind: "json",
          help: t("A JSON object, with: {names}", { names: namesOf(keys.parameters).join(", ") }),
        },
      ];

/**
 * A form for the collector's parameters, after any other fields.
 * @param {JobPath} path
 * @param {Field[]} others
 */
async function formFor(path, ...others) {
  const fields = [...others, ...parameterFields(await call("get", ROUTE, { path }))];
  return { form: new Form({}, () => ({ fields })), isEmpty: fields.length === 0 };
}

/** @type {(form: Form) => Keys | undefined} */
const parametersIn = (form) => /** @type {Keys | undefined} */ (form.keys().parameters);

/** @param {JobPath} path */
export async function run(path) {
  const { form, isEmpty } = await formFor(path);
  const act = async () => {
    const body = { parameters: parametersIn(form) };
    const { messages, warnings } = await call("post", `${ROUTE}/runs`, { path, body });
    const facts = { ...named(path), count: count(messages.length) };
    announce(() => t("{name} ran, and handed over {count} message(s).", facts), warnings, path);
  };
  await (isEmpty ? act() : ask({ title: t("Run {name}", named(path)), verb: t("Run"), form, act }));
}

/** @param {JobPath} path */
export async function reset(path) {
  const { form } = await formFor(path, {
    key: "to",
    label: t("Start after"),
    help: t("A date, or a value of the watermark's field. Left blank, as a new collector would."),
  });
  await ask({
    title: t("Reset the checkpoint of {name}?", named(path)),
    body: soft(
      t("What lies after the new start is collected again. What lies before it never comes."),
    ),
    verb: t("Reset"),
    isHarmful: true,
    form,
    act: async () => {
      const body = { to: form.keys().to, parameters: parametersIn(form) };
      await call("post", `${ROUTE}/checkpoint/reset`, { path, body });
      announce(() => t("The checkpoint of {name} was reset.", named(path)));
    },
  });
}

/** @param {JobPath} path */
export const keep = (path) =>
  ask({
    title: t("Keep the checkpoint of {name}?", named(path)),
    body: soft(
      t("It goes on from where it stood. If the data is not the same, documents are missed."),
    ),
    verb: t("Keep"),
    act: async () => {
      await call("post", `${ROUTE}/checkpoint/keep`, { path });
      announce(() => t("The checkpoint of {name} was kept.", named(path)));
    },
  });

/** @param {JobPath} path */
export async function retryOwed(path) {
  const done = await call("post", `${ROUTE}/checkpoint/retry-owed`, { path });
  announce(() => t("{count} update(s) were handed to the next run.", done));
}

/** @param {JobPath} path */
export const discardOwed = (path) =>
  ask({
    title: t("Give up the updates that {name} owes?", named(path)),
    body: soft(t("Their documents stay unmarked, and so are collected again.")),
    verb: t("Give them up"),
    isHarmful: true,
    act: async () => {
      const done = await call("post", `${ROUTE}/checkpoint/discard-owed`, { path });
      announce(() => t("{count} update(s) were given up.", done));
    },
  });

/** @param {JobPath} path */
export async function retrySetAside(path) {
  const done = await call("post", `${ROUTE}/set-aside/retry`, { path });
  announce(() => t("{count} document(s) were handed to the next run.", done));
}

/** @param {JobPath} path */
export const forgetSetAside = (path) =>
  ask({
    title: t("Forget what {name} has set aside?", named(path)),
    body: soft(t("Nothing will then say that those documents were not handed over.")),
    verb: t("Forget them"),
    isHarmful: true,
    act: async () => {
      const done = await call("delete", `${ROUTE}/set-aside`, { path });
      announce(() => t("{count} document(s) were forgotten.", done));
    },
  });

/**
 * @param {JobPath} path
 * @param {Keys} [keys]
 */
export async function verify(path, keys) {
  const repair = tableOf(keys).repair === true;
  const { form, isEmpty } = await formFor(path);
  const act = async () => {
    await call("post", `${ROUTE}/verify`, {
      path,
      body: { repair, parameters: parametersIn(form) },
    });
    announce(() => t("A verification of {name} was started.", named(path)));
  };
  const repairing = {
    title: t("Repair the destinations of {name}?", named(path)),
    body: soft(
      t("Missing and different documents are written again. A mirror also loses its extra ones."),
    ),
    verb: t("Repair"),
    isHarmful: true,
  };
  const looking = { title: t("Verify {name}", named(path)), verb: t("Verify") };
  await (isEmpty && !repair ? act() : ask({ ...(repair ? repairing : looking), form, act }));
}
