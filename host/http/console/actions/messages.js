// What an operator can do to messages. The consequences come first, from a dry run.

import { announce, ask } from "../action.js";
import { call } from "../api.js";
import { Form, mistake } from "../form.js";
import { isSink, loadConfiguration, split } from "../jobs.js";
import { choiceOf, textOf, valueAt } from "../json.js";
import { figures, soft } from "../parts.js";
import { count, t } from "../words.js";

/** @import { Problem, Schemas } from "../types.js" */

const DRY = { dry_run: true };

/** @type {(warnings?: Problem[]) => import("../types.js").Child} */
const warned = (warnings = []) => warnings.map(Form.foresee);

const nothingMatched = () => announce(() => t("No message matched, so nothing was done."));

/** Lets the operator have the old values back.
 * @param {boolean} isOffered */
const overwriting = (isOffered) =>
  new Form({}, () => ({
    fields: [
      isOffered && {
        key: "overwrite",
        label: t("Write over what came later"),
        kind: "flag",
        help: t("This can put older values back."),
      },
    ],
  }));

/** @param {Schemas["Conditions"]} body */
export async function retry(body) {
  const foreseen = await call("post", "/v1/messages/retry", { query: DRY, body });
  const superseded = foreseen.superseded ?? 0;
  const refused = foreseen.refused ?? 0;
  const total = foreseen.count + refused;
  const isOvertaken = superseded + refused > 0;
  const form = overwriting(isOvertaken);
  const act = async () => {
    const query = { overwrite: form.keys().overwrite === true };
    const done = await call("post", "/v1/messages/retry", { query, body });
    const text = () =>
      t("{count} message(s) were made pending again.", { count: count(done.count) });
    announce(text, done.warnings);
  };
  if (total === 0) {
    nothingMatched();
  } else if (body.id && !isOvertaken && !body.code) {
    await act();
  } else {
    await ask({
      title: t("Retry {count} message(s)?", { count: count(total) }),
      body: [
        isOvertaken &&
          figures({
            [t("Written whole")]: count(foreseen.count - superseded),
            [t("Written only where no newer one has written")]: count(superseded),
            [t("Left, as they could do harm")]: count(refused),
          }),
        warned(foreseen.warnings),
        body.code === "message_in_doubt" && soft(t("They may have been written since the backup.")),
      ],
      verb: t("Retry"),
      isHarmful: isOvertaken,
      form,
      act,
    });
  }
}

/** Moves the messages of a removed job to a delivery that the operator chooses.
 * @param {Schemas["Conditions"]} body */
export async function move(body) {
  const { jobs } = await loadConfiguration();
  const form = new Form({}, () => ({
    fields: [
      {
        key: "to",
        label: t("Delivery"),
        kind: "choice",
        choices: jobs.filter(isSink).map(({ name }) => [name, name]),
      },
    ],
  }));
  await ask({
    title: t("Move the messages of {name}?", { name: body.job }),
    body: soft(t("The delivery writes the pending and the dead ones by its own settings.")),
    verb: t("Move"),
    isHarmful: true,
    form,
    act: async () => {
      const to = textOf(form.keys().to);
      if (!to) {
        throw mistake("to", t("Choose a delivery"));
      }
      const done = await call("post", "/v1/messages/retry", { query: { to }, body });
      const text = () =>
        t("{count} message(s) were moved to {name}.", { count: count(done.count), name: to });
      announce(text, done.warnings);
    },
  });
}

/** Resolves with whether they are gone.
 * @param {Schemas["Conditions"]} body */
export async function discard(body) {
  const [foreseen, { jobs }] = await Promise.all([
    call("post", "/v1/messages/discard", { query: DRY, body }),
    loadConfiguration(),
  ]);
  if (foreseen.count === 0) {
    nothingMatched();
    return false;
  }
  const mayWait = jobs.some(
    ({ keys }) => choiceOf(valueAt(keys, ["host", "mark"])) === "delivered",
  );
  const form = new Form({}, () => ({
    fields: [
      mayWait && {
        key: "mark",
        label: t("Mark the documents that wait for them"),
        kind: "flag",
        help: t("Otherwise those documents are collected again."),
      },
    ],
  }));
  return ask({
    title: t("Discard {count} message(s) for good?", { count: count(foreseen.count) }),
    body: soft(
      body.state === "delivered"
        ? t("What they wrote stays, but they can no longer be read or replayed.")
        : t("They will never be delivered."),
    ),
    verb: t("Discard"),
    isHarmful: true,
    form,
    act: async () => {
      const query = { mark: form.keys().mark === true };
      const done = await call("post", "/v1/messages/discard", { query, body });
      announce(() => t("{count} message(s) were discarded.", { count: count(done.count) }));
    },
  });
}

/** @param {string} id */
export const fail = (id) =>
  ask({
    title: t("Mark the message as failed?"),
    body: soft(t("Those behind it then go on. It keeps its payload, and can be retried.")),
    verb: t("Mark as failed"),
    act: async () => {
      await call("post", "/v1/messages/{id}/fail", { path: { id } });
      announce(() => t("The message was marked as failed."));
    },
  });

/**
 * @param {string} name A delivery's or a webhook's.
 * @param {Schemas["Replaying"]} body
 */
export async function replay(name, body) {
  const { jobs } = await loadConfiguration();
  const isWebhook = jobs.some((own) => own.name === name && own.section === "webhooks");
  const section = isWebhook ? "webhooks" : "deliveries";
  const route = /** @type {const} */ (`/v1/applications/{application}/${section}/{job}/replay`);
  const path = split(name);
  const foreseen = await call("post", route, { path, query: DRY, body });
  if (foreseen.messages === 0) {
    return nothingMatched();
  }
  const counts = figures({
    [t("Sent again")]: count(foreseen.replayed),
    [t("Left, as newer ones have written over them")]: count(foreseen.superseded),
    [t("Left, as they could do harm")]: count(foreseen.refused),
    [t("Newer ones that follow again")]: count(foreseen.followers),
    [t("Inserts that replace their document")]: count(foreseen.inserts),
  });
  const form = overwriting(foreseen.refused > 0);
  await ask({
    title: t("Replay {count} message(s) of {name}?", { count: count(foreseen.messages), name }),
    body: [
      isWebhook ? soft(t("The receiver gets them again, under new ids.")) : counts,
      warned(foreseen.warnings),
    ],
    verb: t("Replay"),
    isHarmful: foreseen.warnings.length > 0,
    form,
    act: async () => {
      const overwrite = form.keys().overwrite === true;
      const done = await call("post", route, { path, body: { ...body, overwrite } });
      announce(() =>
        t("{count} message(s) were made pending again.", { count: count(done.replayed) }),
      );
    },
  });
}
