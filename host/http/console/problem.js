// A problem, in this page's terms: its keys are fields, its remedies are buttons, and what a library or
// a server said is a detail beneath it.

import { session } from "./api.js";
import { h } from "./dom.js";
import { hostFields } from "./fields.js";
import { jobLink, split } from "./jobs.js";
import { choiceOf, namesOf, textOf } from "./json.js";
import { remedy } from "./remedies.js";
import { BUILT_IN, descriptions, fieldsOf } from "./schema.js";
import { t } from "./words.js";

/** @import { Child, Field, Problem, Subject } from "./types.js" */

/** A word that may be a key, with what stands before it and any value that it is set to. */
const KEY = /(\b(?:in|em) )?\b([a-z]+(?:[._][a-z]+)*)\b(?: = ("[^"]*"|true|false|\[[^\]]*\]))?/g;

const JOB = /^applications\.(.+?)\.(collectors|deliveries|webhooks)\.([^.]+)/;

const builtIn = descriptions();

/**
 * @param {Problem} found
 * @param {string} [tone]
 * @param {Subject} [subject]
 * @param {Child} [about] A line above it. By default the job that it names, unless that is the subject.
 */
export function problem(found, tone = "bad", subject = {}, about = undefined) {
  const [, application, section, job] = JOB.exec(found.field ?? "") ?? [];
  const isElsewhere = job && (application !== subject.application || job !== subject.job);
  const above = about ?? (isElsewhere && jobLink({ application, section, job }));
  const named = job
    ? { application, job }
    : textOf(found.details.job).includes("/") && split(textOf(found.details.job));
  const { message, detail } = apart(found);
  const command = textOf(found.details.command);
  const text = found.hint?.replace(command, "");
  return h(
    `div.notice.${tone}`,
    null,
    above && h("p", null, above),
    h("p", null, h("strong", null, message), " ", h("code", null, found.code)),
    text && h("p", null, hint(text, found.remedies ?? [], { ...subject, ...named })),
    command && h("pre", { tabindex: 0 }, command),
    detail && h("p.detail", null, t("Detail:"), " ", h("samp", { lang: "en" }, detail)),
  );
}

/** Takes the text from outside off the end of a message.
 * @param {Problem} found */
function apart({ message, details }) {
  const detail = textOf(details.cause_code ? details.root_cause : details.cause);
  if (detail && message.endsWith(`: ${detail}`)) {
    return { message: message.slice(0, -detail.length - 2), detail };
  }
  return { message, detail: message.includes(detail) ? "" : detail };
}

/** @type {(text: string, remedies: NonNullable<Problem["remedies"]>, subject: Subject) => Child[]} */
function hint(text, [first, ...others], subject) {
  const at = first ? text.indexOf(first.text) : -1;
  if (at < 0) {
    return first ? hint(text, others, subject) : [withLabels(text)];
  }
  // A button needs no quotes around it.
  return [
    withLabels(text.slice(0, at).replace(/"$/, "")),
    remedy(first, subject),
    ...hint(text.slice(at + first.text.length).replace(/^"/, ""), others, subject),
  ];
}

/** A plain word counts as a key only after "in", or before a value.
 * @param {string} text */
function withLabels(text) {
  const schemas = Object.values((session.caller && builtIn.get(BUILT_IN).value?.schemas) ?? {});
  const fields = [...hostFields(), ...schemas.flatMap(fieldsOf)];
  return text.replaceAll(KEY, (whole, before = "", key, value) => {
    const field = fields.find((own) => own.key === key);
    if (!field || !(before || value || /[._]/.test(key))) {
      return whole;
    }
    return `${before}“${field.label}${value ? `: ${valueName(field, value)}` : ""}”`;
  });
}

/** @type {(field: Field, value: string) => string} */
function valueName({ choices }, value) {
  if (value === "true" || value === "false") {
    return value === "true" ? t("yes") : t("no");
  }
  const plain = namesOf(value.replaceAll(/["[\]]/g, "")).join(", ");
  return choices?.find(([own]) => choiceOf(own) === plain)?.[1] ?? plain;
}
