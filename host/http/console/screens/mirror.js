// A database mirror: its state, its last verification and its form.

import { call } from "../api.js";
import { h } from "../dom.js";
import { field, fields, jobsField } from "../fields.js";
import { ItemForm } from "../item.js";
import { loadConfiguration } from "../jobs.js";
import { watch } from "../live.js";
import { address, card, heading, link } from "../parts.js";
import { t } from "../words.js";
import { mirrorLines, mirrorNotices, mirrorsAmong } from "./mirror-state.js";
import { loadVerification, verification } from "./verification.js";

/** @import { Field, Screen } from "../types.js" */

/** @type {Screen} */
export async function mirror({ parts: [name], signal }) {
  const [connections, status, verified, { jobs }] = await Promise.all([
    watch(signal, () => call("get", "/v1/connections")),
    watch(signal, () => call("get", "/v1/status")),
    name ? watch(signal, () => loadVerification({ application: name })) : null,
    loadConfiguration(),
  ]);
  /** @type {(key: string, label: string) => Field} */
  const connection = (key, label) => {
    const choices = connections.value.connections.map((own) => own.name);
    return { key, label, kind: "choice", choices: choices.map((own) => [own, own]) };
  };
  const form = await new ItemForm({ section: "mirrors", list: "mirrors" }, name, {}, () => ({
    fields: [
      connection("from", t("Source connection")),
      connection("to", t("Connection of the copy")),
      ...fields(["origin", "collections", "exclude"]),
      field("host.verify_every", { key: "verify_every" }),
      jobsField("notify", name, jobs),
    ],
  })).open(signal);
  return () => {
    const own = mirrorsAmong(status.value.applications).filter((found) => found.name === name);
    return [
      heading(
        name ?? t("New mirror"),
        name && link(t("History"), address`history/${name}`, "button"),
      ),
      own.length > 0 && card(null, mirrorLines(own), own.map(mirrorNotices)),
      verified &&
        verification({ application: name }, verified.value, h("h2.grow", null, t("Verification"))),
      form.view(() => card(null, form.fields())),
    ];
  };
}
