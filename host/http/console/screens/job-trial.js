// Tries a job's form as it stands, saved or not.

import { ask, button, go } from "../action.js";
import { Refusal, call, problemsOf } from "../api.js";
import { parameterFields } from "../actions/collectors.js";
import { h } from "../dom.js";
import { field } from "../fields.js";
import { Form } from "../form.js";
import { tableOf, textOf } from "../json.js";
import { address, card, json, notice, row, soft } from "../parts.js";
import { t } from "../words.js";

/** @import { Child, Problem, Schemas } from "../types.js" */
/** @import { JobForm } from "./job-form.js" */

export class Trial {
  #job;
  #input;
  /** @type {{ preview: Schemas["Preview"], signature: string } | null} */
  #seen = null;

  /** @param {JobForm} job */
  constructor(job) {
    this.#job = job;
    this.#input = new Form({}, () => ({
      fields:
        job.section === "collectors"
          ? parameterFields({ parameters: job.shown(field("parameters")) })
          : [{ key: "payload", label: "Payload", kind: "code" }],
    }));
  }

  #signature = () => this.#job.signature + this.#input.signature;

  /** A new job must not read the checkpoint of one that has its name, so it then goes by another. */
  #name() {
    const { savedName, name, application, all } = this.#job;
    const isTaken = all.value.jobs.some(
      (own) => own.application === application && own.job === name,
    );
    const isUsable = savedName || (/^\w[\w.-]*$/.test(name) && !isTaken);
    return isUsable ? name : `unsaved-${Math.random().toString(36).slice(2, 10)}`;
  }

  async #preview() {
    const job = this.#job;
    const signature = this.#signature();
    const path = { application: job.application, job: this.#name() };
    /** @type {(found: Problem) => Problem} */
    const renamed = (found) => ({
      ...found,
      field: found.field?.replace(job.keyPath(path.job), job.keyPath()),
    });
    /** @param {Problem} found */
    const isOfInput = ({ code, field: key }) => key === "payload" || code.startsWith("parameter_");
    this.#seen = null;
    const input = await this.#input.attempt(async () => this.#input.keys());
    const preview =
      input &&
      (await job.attempt(async () => {
        try {
          const definition = job.definition();
          const route = "/v1/applications/{application}";
          return await (job.section === "collectors"
            ? call("post", `${route}/collectors/{job}/preview`, {
                path,
                exact: true,
                body: { definition, parameters: tableOf(input.parameters) },
              })
            : call("post", `${route}/${job.section}/{job}/preview`, {
                path,
                exact: true,
                body: { definition, payload: textOf(input.payload) },
              }));
        } catch (thrown) {
          const [first, ...others] = problemsOf(thrown).map(renamed);
          if (isOfInput(first)) {
            return this.#besideInput([first]);
          }
          throw new Refusal({ ...first, details: { ...first.details, others } });
        }
      }));
    if (preview && job.section === "collectors") {
      const problems = preview.problems.map(renamed);
      job.note(
        problems.filter((found) => job.placeOf(found)),
        "warn",
      );
      this.#seen = { preview: { ...preview, problems }, signature };
    } else if (preview) {
      this.#besideInput(preview.problems);
      this.#seen = { preview: { ...preview, problems: [] }, signature };
    }
  }

  /** @type {(problems: Problem[]) => undefined} */
  #besideInput(problems) {
    const key = this.#job.section === "collectors" ? "parameters" : "payload";
    this.#input.note(
      problems.map((found) => ({ ...found, field: key })),
      "bad",
    );
  }

  /** A message goes to the job as it is saved, so a form that says otherwise is saved first. */
  async #send() {
    const job = this.#job;
    const question = {
      title: t("Save your changes first?"),
      body: soft(
        t("The message is delivered by what is saved, which is not what this form shows."),
      ),
      verb: t("Save and send"),
    };
    if (
      job.section === "collectors" ||
      (job.isDirty && !((await ask(question)) && (await job.save())))
    ) {
      return;
    }
    const path = { application: job.application, job: job.name };
    const body = new Blob([textOf(this.#input.keys().payload)], { type: "application/json" });
    try {
      const sent = await call(
        "post",
        `/v1/applications/{application}/${job.section}/{job}/messages`,
        { path, body },
      );
      go(address`message/${"id" in sent ? sent.id : sent.ids[0]}`);
    } catch (thrown) {
      await this.#input.attempt(async () => this.#besideInput(problemsOf(thrown)));
    }
  }

  /** @returns {Child} */
  view() {
    const { section, savedName } = this.#job;
    const buttons = row(
      button(t("Preview"), () => this.#preview()),
      savedName && section !== "collectors" && button(t("Send it for real"), () => this.#send()),
      h("small", null, t("A preview uses the form as it stands, and changes nothing.")),
    );
    // Once the form is changed, a result is no longer about it.
    const seen = this.#seen?.signature === this.#signature() && this.#seen.preview;
    return card(
      t("Try it"),
      this.#input.fields(),
      this.#input.foot(),
      buttons,
      seen && this.#result(seen),
    );
  }

  /** @type {(preview: Schemas["Preview"]) => Child} */
  #result({ queries, output, problems }) {
    const job = this.#job;
    const titles = {
      collectors: t("Its first messages"),
      deliveries: t("What would be written"),
      webhooks: t("What would be sent"),
    };
    /** @type {(title: string, items: unknown[]) => Child} */
    const part = (title, items) => items.length > 0 && [h("h3", null, title), json(...items)];
    const unplaced = problems.filter((found) => !job.placeOf(found));
    return [
      unplaced.length < problems.length &&
        notice(t("There are warnings beside the fields above."), "warn"),
      unplaced.map((found) => job.draw({ problem: found, tone: "warn" })),
      part(t("The query, as the server got it"), queries),
      part(titles[job.section], output),
      job.section === "collectors" &&
        output.length === 0 &&
        notice(t("The next run would bring no message."), "warn"),
    ];
  }
}
