import { button } from "../action.js";
import { call, may } from "../api.js";
import { h } from "../dom.js";
import { field, fields, secretHelp } from "../fields.js";
import { ItemForm } from "../item.js";
import { only } from "../json.js";
import { watch } from "../live.js";
import {
  address,
  badge,
  breakable,
  card,
  empty,
  heading,
  link,
  row,
  table,
  time,
} from "../parts.js";
import { problem } from "../problem.js";
import { count, language, t } from "../words.js";

/** @import { Child, Layout, Schemas, Screen } from "../types.js" */
/** @typedef {{ test: Schemas["ConnectionTest"], at: number, signature: string }} Tested */

/** A managed service decides these by itself. */
const SELF_HOSTED = ["replica_set", "retry_writes", "tls"];

/** How long a test's result is shown, in milliseconds. After that it says little about now. */
const FRESH = 120_000;

/** @type {Record<string, string>} */
const EXAMPLES = {
  "self-hosted": "mongodb://host:27017",
  atlas: "mongodb+srv://cluster0.example.net",
  "cosmos-db": "mongodb://account.example.net:10255",
  documentdb: "mongodb://cluster.example.net:27017",
};

/** @type {Screen} */
export async function connections({ signal }) {
  const live = await watch(signal, () => call("get", "/v1/connections"));
  /** @type {Map<string, Tested>} */
  const tests = new Map();
  /** @type {(own: Schemas["ConnectionSummary"]) => string} */
  const signatureOf = (own) => JSON.stringify([language(), own]);
  /** @param {Schemas["ConnectionSummary"]} own */
  const run = async (own) => {
    tests.delete(own.name);
    const test = await call("post", "/v1/connections/{connection}/test", {
      path: { connection: own.name },
    });
    tests.set(own.name, { test, at: Date.now(), signature: signatureOf(own) });
  };
  return () => {
    const all = live.value.connections;
    const add = may("admin") && link(t("Add a connection"), "connection", "button.primary");
    const services = new Map(field("service").choices);
    const list = table(all, ({ name }) => name, {
      [t("Name")]: ({ name }) => link(breakable(name), address`connection/${name}`),
      [t("Service")]: ({ service }) => services.get(service),
      URI: ({ uri }) => h("code", null, uri),
      [t("Database")]: ({ database }) => database,
      [t("Used by")]: ({ applications }) => applications.join(", "),
      "": (own) => may("operate") && button(t("Test"), () => run(own)),
    });
    return [
      heading(t("Connections"), list && add),
      list
        ? card(null, list)
        : empty(t("No connections"), t("A connection is one database on one server."), add),
      all.map((own) => stages(own.name, tests.get(own.name), signatureOf(own))),
    ];
  };
}

/**
 * A test's result, for as long as it is recent and about the keys that are shown.
 * @type {(name: string, tested: Tested | undefined, signature: string) => Child}
 */
function stages(name, tested, signature) {
  if (tested?.signature !== signature || Date.now() - tested.at > FRESH) {
    return null;
  }
  const { test, at } = tested;
  const server = test.emulated
    ? t("Emulates the protocol of MongoDB {version}", test)
    : `MongoDB ${test.version}`;
  const all = [
    { key: "ping", title: t("Ping"), found: test.version && server },
    { key: "list-collections", title: t("List the collections") },
    {
      key: "read",
      title: t("Read the test collection"),
      found:
        test.documents != null && t("About {count} documents", { count: count(test.documents) }),
    },
  ].map((own) => ({ ...own, ran: test.stages.find((stage) => stage.name === own.key) }));
  const title = test.ok
    ? t("{name} passed the test", { name })
    : t("{name} failed the test", { name });
  return card(
    row(h("h2", null, title), h("small", null, time(at))),
    table(all, ({ key }) => key, {
      [t("Stage")]: (own) => own.title,
      [t("Result")]: ({ ran }) =>
        ran
          ? badge(ran.ok ? t("passed") : t("failed"), ran.ok ? "good" : "bad")
          : badge(t("not run")),
      [t("Time")]: ({ ran }) => ran && `${count(ran.ms)} ms`,
      [t("Found")]: ({ found }) => found,
    }),
    test.problem && problem(test.problem, "bad", { connection: name }),
  );
}

/** @type {(form: ItemForm) => Layout} */
function layout(form) {
  const service = field("service");
  const chosen = form.shown(service);
  const isOwn = chosen === "self-hosted";
  const help = secretHelp(Boolean(form.savedName));
  const security = { group: "security" };
  // Until it is set by hand, the box shows what the server would make of the other fields.
  const impliesTls =
    fields(["ca_certificate", "client_certificate"]).some((own) => form.shown(own).trim()) ||
    /\+srv:|(tls|ssl)=true/i.test(form.shown(field("uri")));
  const isLeavingOwn = !isOwn && form.isEdited(service);
  return {
    base: only(form.saved, (key) => !(isLeavingOwn && SELF_HOSTED.includes(key))),
    fields: [
      service,
      field("uri", { preset: EXAMPLES[chosen] }),
      ...fields(["database", "username"]),
      field("password", { help }),
      ...fields(["auth_database", "test_collection", "timeout_ms", "pool_size"]),
      ...(isOwn ? fields(["replica_set", "retry_writes"]) : []),
      isOwn && field("tls", { ...security, preset: impliesTls }),
      field("verify_certificate", security),
      field("ca_certificate", {
        ...security,
        ...(chosen === "documentdb" && { help: t("Required: paste Amazon's global-bundle.pem.") }),
      }),
      field("client_certificate", {
        ...security,
        help: t("With no user, the connection signs in with it (X.509)."),
      }),
      field("client_key", { ...security, help }),
    ],
  };
}

/** @type {Screen} */
export async function connection({ parts: [name], signal }) {
  const form = await new ItemForm(
    { section: "connections", list: "connections" },
    name,
    {},
    layout,
  ).open(signal);
  /** @type {Tested | undefined} */
  let tested;
  const run = () =>
    form.attempt(async () => {
      const { signature } = form;
      tested = undefined;
      const test = await call("post", "/v1/connection-tests", {
        query: { like: name },
        body: form.keys(),
      });
      tested = { test, at: Date.now(), signature };
    });
  const content = () => {
    const isOwn = form.shown(field("service")) === "self-hosted";
    return [
      card(null, form.fields()),
      card(isOwn ? "TLS" : t("TLS is always on for this service"), form.fields("security")),
    ];
  };
  return () => [
    heading(name ?? t("New connection")),
    form.view(content, button(t("Test"), run)),
    stages(form.name || t("The connection"), tested, form.signature),
  ];
}
