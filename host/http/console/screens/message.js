// One message, and what happened at its destination.

import { button, go } from "../action.js";
import { call } from "../api.js";
import { discard, fail, retry } from "../actions/messages.js";
import { h } from "../dom.js";
import { messagesOf, split } from "../jobs.js";
import { watch } from "../live.js";
import { badge, breakable, card, figures, heading, json, link, time } from "../parts.js";
import { problem } from "../problem.js";
import { count, t } from "../words.js";
import { states } from "./messages.js";

/** @import { Child, Schemas, Screen, Subject } from "../types.js" */

/** A message can hold thousands of items, and each can be rejected. */
const MOST_REJECTIONS = 100;

/** @type {Screen} */
export async function message({ parts: [id], signal }) {
  const live = await watch(signal, () =>
    call("get", "/v1/messages/{id}", { path: { id }, exact: true }),
  );
  return () => {
    const { job, source, state, role, receipt, problem: found, ...record } = live.value;
    const subject = split(job);
    const isInDoubt = found?.code === "message_in_doubt";
    const remove = async () => (await discard({ id, job, state })) && go(messagesOf({ job }));
    const facts = figures({
      [t("State")]: badge(...states()[state]),
      [t("Queue")]: link(breakable(job), messagesOf({ job })),
      [t("Source collector")]: source && link(breakable(source), messagesOf({ source })),
      [t("Created")]: time(record.created_at),
      [t("Attempts")]: count(record.attempts),
      [t("Revision")]: record.revision != null && String(record.revision),
      [t("Plugin")]: record.plugins.join(", "),
    });
    return [
      heading(
        t("Message"),
        (state === "dead" || isInDoubt) &&
          button(
            t("Retry"),
            () => retry({ id, job, code: isInDoubt ? found.code : undefined }),
            "primary",
          ),
        state === "pending" && role === "delivery" && button(t("Mark as failed"), () => fail(id)),
        state !== "delivered" && button(t("Discard"), remove, "danger"),
      ),
      state === "pending" && found && problem(found, "warn", subject),
      card(h("code.soft", null, id), facts),
      receipt && effects(receipt, subject),
      card("Payload", json(record.payload)),
    ];
  };
}

/** @type {(receipt: Schemas["Receipt"], subject: Subject) => Child} */
function effects(
  { inserted, matched, modified, upserted, deleted, skipped, coalesced, sent, held_back, rejected },
  subject,
) {
  const written = {
    [t("Inserted")]: count(inserted),
    [t("Matched")]: count(matched),
    [t("Modified")]: count(modified),
    [t("Upserted")]: count(upserted),
    [t("Removed")]: count(deleted),
    [t("Skipped")]: count(skipped),
    ...(coalesced ? { [t("Coalesced")]: count(coalesced) } : {}),
  };
  return card(
    t("At the destination"),
    figures(
      {
        ...(sent ? { [t("Sent")]: count(sent) } : written),
        ...(held_back ? { [t("Held back")]: count(held_back) } : {}),
        [t("Rejected")]: count(rejected.length),
      },
      "large",
    ),
    rejected
      .slice(0, MOST_REJECTIONS)
      .map((item) => problem(item, "bad", subject, t("Item {index}", item))),
  );
}
