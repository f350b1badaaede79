// A collector, a delivery or a webhook: its state, its form, and a place to try that.

import { call, may } from "../api.js";
import { h } from "../dom.js";
import { SECTIONS, loadAll, routesOf, statusOf } from "../jobs.js";
import { watch } from "../live.js";
import { heading, soft } from "../parts.js";
import { t } from "../words.js";
import { JobForm } from "./job-form.js";
import { state } from "./job-state.js";
import { Trial } from "./job-trial.js";
import { mirrorLink } from "./mirror-state.js";
import { loadVerification, verification } from "./verification.js";

/** @import { Screen } from "../types.js" */

/** @type {Screen} */
export async function job({ parts: [application, part, name], signal }) {
  const section = SECTIONS.find((own) => own === part) ?? "collectors";
  const path = { application, section, job: name };
  const [all, plugins, verified] = await Promise.all([
    watch(signal, loadAll),
    watch(signal, () => call("get", "/v1/plugins")),
    name && section === "collectors" ? watch(signal, () => loadVerification(path)) : null,
  ]);
  const ownerNow = () => all.value.statuses.find((own) => own.name === application);
  if (ownerNow()?.mirror) {
    return () => {
      const [owner, status] = [ownerNow(), statusOf(all.value.statuses, path)];
      return [
        heading(name ? `${application}/${name}` : application),
        soft(
          t("The jobs of a mirror have no settings of their own."),
          " ",
          mirrorLink({ name: application }),
        ),
        status && owner && state(path, status, owner, section === "collectors"),
      ];
    };
  }
  const form = await new JobForm(path, all, plugins).open(signal);
  const trial = new Trial(form);
  return () => {
    const [owner, status] = [ownerNow(), statusOf(all.value.statuses, path)];
    const hasRoutes = routesOf({ application, keys: form.saved }).length > 0;
    const titles = {
      collectors: t("New collector in {name}", { name: application }),
      deliveries: t("New delivery in {name}", { name: application }),
      webhooks: t("New webhook in {name}", { name: application }),
    };
    return [
      heading(name ? `${application}/${name}` : titles[section]),
      status && owner && state(path, status, owner, hasRoutes),
      verified &&
        hasRoutes &&
        verification(path, verified.value, h("h2.grow", null, t("Verification"))),
      form.view(() => form.content()),
      may("configure") ? trial.view() : null,
    ];
  };
}
