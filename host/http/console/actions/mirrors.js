// What an operator can do to a database mirror. Each asks first if it can lose anything.

import { announce, ask } from "../action.js";
import { call } from "../api.js";
import { textOf } from "../json.js";
import { soft } from "../parts.js";
import { t } from "../words.js";

/** @import { Keys } from "../types.js" */

const ROUTE = "/v1/mirrors/{application}";

/** @type {(mirror: { application: string }, keys?: Keys) => Promise<unknown>} */
export function verifyMirror({ application }, keys) {
  const repair = keys?.repair === true;
  const facts = { name: application };
  const act = async () => {
    await call("post", `${ROUTE}/verify`, { path: { application }, body: { repair } });
    announce(() => t("A verification of {name} was started.", facts));
  };
  if (!repair) {
    return act();
  }
  return ask({
    title: t("Repair the copy of {name}?", facts),
    body: soft(
      t("Documents, indexes and options become like the source's. Extra documents are deleted."),
    ),
    verb: t("Repair"),
    isHarmful: true,
    act,
  });
}

/** @type {(mirror: { application: string }, keys: Keys) => Promise<unknown>} */
export async function resetCollection({ application }, keys) {
  const path = { application };
  const collection = textOf(keys.collection);
  const { origin } = await call("get", ROUTE, { path });
  const facts = { name: application, collection, origin };
  return ask({
    title: t("Reset {collection} in the copy of {name}?", facts),
    body: [
      soft(
        origin
          ? t(
              "The copy loses the documents of the origin {origin} in this collection for good.",
              facts,
            )
          : t("The copy loses this collection and its documents for good."),
      ),
      soft(t("It is then copied again, if the source has it.")),
    ],
    verb: t("Reset"),
    isHarmful: true,
    act: async () => {
      await call("post", `${ROUTE}/reset`, { path, body: { collection } });
      announce(() => t("{collection} was handed to the next run of {name}, to be reset.", facts));
    },
  });
}
