// The configuration and the status, seen by job.

import { call } from "./api.js";
import { choiceOf, namesOf, tableOf, valueAt } from "./json.js";
import { address, breakable, link } from "./parts.js";
import { t } from "./words.js";

/** @import { Job, JobPath, Keys, Schemas, Section } from "./types.js" */

/** @type {Section[]} */
export const SECTIONS = ["collectors", "deliveries", "webhooks"];

/** @type {(section: Section) => string} */
export const kindOf = (section) =>
  ({ collectors: t("Collector"), deliveries: t("Delivery"), webhooks: "Webhook" })[section];

/** @type {(application: string, section: Section, job: string, keys: Keys) => Job} */
function jobOf(application, section, job, keys) {
  return { application, section, job, name: `${application}/${job}`, keys };
}

/** Every application's keys by name, and all their jobs. */
export async function loadConfiguration() {
  const applications = tableOf((await call("get", "/v1/applications")).applications);
  const jobs = Object.keys(applications).flatMap((application) =>
    SECTIONS.flatMap((section) =>
      Object.entries(tableOf(valueAt(applications, [application, section]))).map(([job, keys]) =>
        jobOf(application, section, job, tableOf(keys)),
      ),
    ),
  );
  return { applications, jobs };
}

/** The names of the database mirrors, and the two jobs of each. No form offers those jobs. */
export async function loadMirrors() {
  const names = Object.keys(tableOf((await call("get", "/v1/mirrors")).mirrors));
  const jobs = names.flatMap((name) => [
    jobOf(name, "collectors", "source", { deliver_to: "copy" }),
    jobOf(name, "deliveries", "copy", {}),
  ]);
  return { names, jobs };
}

/** The configuration, with how it is doing. */
export async function loadAll() {
  const [configuration, { applications: statuses, health }] = await Promise.all([
    loadConfiguration(),
    call("get", "/v1/status"),
  ]);
  return { ...configuration, statuses, health };
}

/** @typedef {Awaited<ReturnType<typeof loadAll>>} All */

/** @type {(statuses: Schemas["ApplicationStatus"][], job: JobPath & { section: Section }) =>
 *   Schemas["CollectorStatus"] | Schemas["DeliveryStatus"] | undefined} */
export const statusOf = (statuses, { application, section, job }) =>
  statuses.find((own) => own.name === application)?.[section].find((own) => own.name === job);

/** @type {(job: { section: Section }) => boolean} */
export const isSink = ({ section }) => section !== "collectors";

/** @type {(application: string, names: unknown) => string[]} */
const fullNames = (application, names) =>
  namesOf(names).map((name) => (name.includes("/") ? name : `${application}/${name}`));

/** A collector's destinations, each as `application/job`.
 * @type {(job: { application: string, keys: Keys }) => string[]} */
export const routesOf = ({ application, keys }) => fullNames(application, keys.deliver_to);

/** The jobs that get a copy of each message of a delivery or a webhook, each as `application/job`.
 * @type {(job: { application: string, keys: Keys }) => string[]} */
export const copiesOf = ({ application, keys }) =>
  fullNames(application, valueAt(keys, ["host", "copy_to"]));

/** @type {(job: Job, all: Job[]) => boolean} */
export const feedsMirror = (job, all) =>
  all.some((own) => choiceOf(own.keys.mode) === "mirror" && routesOf(job).includes(own.name));

/** @type {(name: string) => JobPath} */
export function split(name) {
  const [application, job] = name.split("/");
  return { application, job };
}

/** @type {(job: JobPath & { section: string }) => string} */
export const pageOf = ({ application, section, job }) =>
  address`job/${application}/${section}/${job}`;

/** @param {JobPath & { section: string }} job */
export const jobLink = (job, text = `${job.application}/${job.job}`) =>
  link(breakable(text), pageOf(job));

/** A hash of the Messages screen.
 * @type {(filter: Record<string, string>) => string} */
export const messagesOf = (filter) => `messages?${new URLSearchParams(filter)}`;
