// The host's own keys, as fields.

import { isSink } from "./jobs.js";
import { namesOf } from "./json.js";
import { t } from "./words.js";

/** @import { Field, Job } from "./types.js" */

/**
 * By key. Hints are reworded with these labels too, so each key has one name everywhere.
 * @satisfies {() => Record<string, Omit<Field, "key">>}
 */
const described = () => ({
  service: {
    label: t("Service"),
    kind: "choice",
    preset: "self-hosted",
    choices: [
      ["self-hosted", t("MongoDB (self-hosted)")],
      ["atlas", "MongoDB Atlas"],
      ["cosmos-db", t("Azure Cosmos DB (Mongo API)")],
      ["documentdb", "AWS DocumentDB"],
    ],
  },
  uri: { label: t("Connection URI"), help: t("Only the address, with no user or password.") },
  database: { label: t("Database") },
  username: { label: t("User") },
  password: { label: t("Password"), kind: "password" },
  auth_database: {
    label: t("Authentication database"),
    preset: "admin",
    help: t("Where the user was created."),
  },
  test_collection: {
    label: t("Test collection"),
    help: t("Optional. The test then also proves that it can be read."),
  },
  timeout_ms: { label: t("Timeout (ms)"), kind: "number", preset: 10_000 },
  pool_size: { label: t("Operations at once"), kind: "number", preset: 32 },
  replica_set: { label: "Replica set" },
  retry_writes: { label: t("Retry a write after a network failure"), kind: "flag", preset: true },
  tls: { label: t("Connect with TLS"), kind: "flag" },
  verify_certificate: { label: t("Verify the TLS certificate"), kind: "flag", preset: true },
  ca_certificate: {
    label: t("CA certificate"),
    kind: "code",
    help: t("For a server whose certificate comes from an internal CA."),
  },
  client_certificate: { label: t("Client certificate"), kind: "code" },
  client_key: { label: t("Client's private key"), kind: "code" },

  connection: { label: t("Connection"), kind: "choice" },
  keep_alive: {
    label: "Keep Alive",
    help: t("How often to repeat the connection test, such as 30s."),
  },
  read: {
    label: t("Collections that it may read"),
    help: t("With commas between them. Left blank, the whole database."),
  },
  variables: {
    label: t("Variables"),
    kind: "json",
    help: t('A JSON object, such as {"line": "L1"}.'),
  },
  notify: {
    label: t("Notifies"),
    kind: "several",
    help: t("They get a message when a job becomes wrong, and when it recovers."),
  },
  "limits.memory": { label: t("Memory of a call"), preset: "256MiB" },
  "limits.cpu": { label: t("Computing time of a call"), preset: "5s" },
  "limits.wall_time": { label: t("Whole time of a call"), preset: "10m" },
  "limits.cursors": { label: t("Open cursors"), kind: "number", preset: 8 },
  "limits.log": { label: t("Log of a call"), preset: "64KiB" },
  "limits.message": { label: t("Size of a message"), preset: "64MiB" },

  collection: { label: t("Collection") },
  plugin: { label: t("Plugin"), kind: "choice" },
  transformer: { label: t("Transformer"), kind: "choice" },
  enabled: { label: t("Enabled"), kind: "flag", preset: true },
  deliver_to: {
    label: t("Delivers to"),
    kind: "several",
    help: t("With none, the messages wait for a reader."),
  },
  every: { label: t("Interval"), help: t("Such as 5s. Or use cron.") },
  cron: { label: "Cron" },
  time_zone: {
    label: t("Time zone"),
    preset: "UTC",
    suggestions: Intl.supportedValuesOf("timeZone"),
  },
  parameters: { label: t("Parameters"), help: t("Names that a caller gives values for.") },
  post_collect: {
    label: t("Post-collect update"),
    kind: "code",
    help: t("Applied to exactly the documents that were handed over."),
  },
  "host.mark": {
    label: t("Apply that update"),
    kind: "choice",
    preset: "collected",
    choices: [
      ["collected", t("Once they are collected")],
      ["delivered", t("Once they are delivered")],
    ],
  },
  "host.version_field": {
    label: t("Version field"),
    help: t("A document is marked only while this field is as it was read."),
  },
  "host.shard_key": { label: t("Shard key"), help: t("Only where the server does not tell it.") },
  "host.read_concern": {
    label: t("What it reads"),
    kind: "choice",
    preset: "majority",
    choices: [
      ["majority", t("Only what a majority has")],
      ["local", t("Also what an election may undo")],
    ],
  },
  "host.verify_every": {
    label: t("Verify every"),
    help: t("Such as 24h. Left blank, only on request."),
  },
  "host.expect_every": {
    label: t("Expects a message every"),
    help: t("Such as 10m. A longer silence makes the job wrong."),
  },
  "host.expect_during": {
    label: t("Working hours"),
    help: t("A cron expression, such as * 6-21 * * MON-FRI. Only those minutes count as silence."),
  },
  "host.time_zone": {
    label: t("Zone of those hours"),
    help: t("Left blank, that of the timetable, or UTC."),
    suggestions: Intl.supportedValuesOf("timeZone"),
  },
  "host.allow_delete": { label: t("May delete documents"), kind: "flag", preset: false },
  "host.lookup": { label: t("Collections for lookups"), help: t("With commas between them.") },

  origin: {
    label: t("Origin"),
    help: t("Only where several sources share one copy. It becomes part of each document's _id."),
  },
  collections: {
    label: t("Collections to copy"),
    help: t("Names or patterns with *, with commas between them. Left blank, all."),
  },
  exclude: {
    label: t("Collections to leave out"),
    help: t("Names or patterns with *, with commas between them."),
  },

  url: {
    label: "URL",
    help: t("Its path and query are stored encrypted. Leave *** to keep what is stored."),
  },
  secret_url: {
    label: t("Secret URL"),
    help: t("Instead of the URL, where not even an admin may see its path."),
  },
  secret: { label: t("Signing secret"), kind: "password" },
  headers: {
    label: t("Headers"),
    kind: "json",
    help: t('A JSON object, such as {"X-Site": "7"}. Leave *** to keep a stored value.'),
  },
  secret_headers: {
    label: t("Secret headers"),
    kind: "json",
    help: t("The same for credentials, which an export leaves out."),
  },
  batch: { label: t("Messages in a request"), kind: "number", help: t("Left blank, one.") },
  concurrency: {
    label: t("Requests at once"),
    kind: "number",
    preset: 1,
    help: t("More than one gives up their order."),
  },
  method: {
    label: t("Method"),
    kind: "choice",
    preset: "POST",
    choices: ["POST", "PUT", "PATCH", "DELETE"].map((method) => [method, method]),
  },
  reply_to: {
    label: t("Gives each answer to"),
    kind: "several",
    help: t("They get what was sent, the status and the body."),
  },
  signed: { label: t("Sign the requests"), kind: "flag" },
  previous_secret: {
    label: t("Previous signing secret"),
    kind: "password",
    help: t("It signs too, until you clear it."),
  },
  batch_format: {
    label: t("Format of a batch"),
    kind: "choice",
    preset: "array",
    choices: [
      ["array", t("A JSON array")],
      ["lines", "JSON Lines"],
    ],
  },
  final_statuses: {
    label: t("Final statuses"),
    help: t("Such as 400, 404. A message that gets one of them is dead at once."),
  },
  proxy: {
    label: "Proxy",
    help: t("Such as http://user@proxy.site:3128. Left blank, the service's own; false for none."),
  },
  proxy_password: { label: t("Proxy's password"), kind: "password" },
  "oauth2.token_url": { label: t("OAuth2 token URL") },
  "oauth2.client_id": { label: t("OAuth2 client id") },
  "oauth2.client_secret": { label: t("OAuth2 client secret"), kind: "password" },
  "oauth2.scope": { label: t("OAuth2 scope") },
});

/** @typedef {keyof ReturnType<typeof described>} Key */

/**
 * @param {Key[]} keys
 * @param {Partial<Field>} [common] What they all get besides.
 * @returns {Field[]}
 */
export function fields(keys, common = {}) {
  const all = described();
  return keys.map((key) => ({ key, ...all[key], ...common }));
}

/** @type {(key: Key, own?: Partial<Field>) => Field} */
export const field = (key, own) => fields([key], own)[0];

/**
 * A choice among the deliveries and webhooks. Those of the same application go by their short names.
 * @type {(key: Key, application: string | undefined, jobs: Job[]) => Field}
 */
export function jobsField(key, application, jobs) {
  /** @param {string} name */
  const short = (name) => (name.startsWith(`${application}/`) ? name.split("/")[1] : name);
  return field(key, {
    choices: jobs.filter(isSink).map(({ name }) => [short(name), short(name)]),
    read: (keys) => namesOf(keys[key]).map(short),
  });
}

export const hostFields = () => fields(/** @type {Key[]} */ (Object.keys(described())));

/** For a secret that the server never shows.
 * @type {(isSaved: boolean) => string} */
export const secretHelp = (isSaved) =>
  isSaved
    ? t("Left blank, the stored one stays, unless the address or whom it signs in as changes.")
    : t("It is stored encrypted, and never shown again.");
