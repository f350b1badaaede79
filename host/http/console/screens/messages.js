// Searching the outbox, and acting on all that is found.

import { button, go } from "../action.js";
import { call, ignoring, queryOf } from "../api.js";
import { discard, move, replay, retry } from "../actions/messages.js";
import { h } from "../dom.js";
import { Form } from "../form.js";
import { isSink, loadConfiguration, loadMirrors, messagesOf, routesOf, split } from "../jobs.js";
import { watch } from "../live.js";
import {
  address,
  badge,
  breakable,
  brief,
  card,
  empty,
  heading,
  keyed,
  link,
  row,
  soft,
  table,
  time,
} from "../parts.js";
import { problem } from "../problem.js";
import { count, moment, t } from "../words.js";

/** @import { Child, Field, Job, Schemas, Screen } from "../types.js" */
/** @typedef {Record<string, string | undefined> & { state?: Schemas["MessageState"] }} Filter */

const PAGE = 25;

/** A search for text may take this long, in milliseconds. */
const SEARCH = 10_000;

const KEYS = ["text", "id", "job", "source", "state", "code", "since", "until"];

/** @returns {Record<Schemas["MessageState"], [string, string]>} */
export const states = () => ({
  pending: [t("pending"), "warn"],
  delivered: [t("delivered"), "good"],
  dead: [t("dead"), "bad"],
});

/** @type {Screen} */
export async function messages({ query, signal }) {
  const jobs = (await Promise.all([loadConfiguration(), loadMirrors()])).flatMap((own) => own.jobs);
  const filter = filterOf(query, jobs);
  const form = new Form(filter, () => ({ fields: fields(jobs) }));
  /** The page stays on the messages that it first showed, so that no row moves under the pointer.
   * @type {string | undefined} */
  let newest;
  const load = async () => {
    const { id, ...conditions } = filter;
    if (id) {
      const one = await call("get", "/v1/messages/{id}", { path: { id }, exact: true }).catch(
        ignoring("not_found"),
      );
      return { messages: one ? [one] : [], next: null, causes: [] };
    }
    const page = {
      ...conditions,
      until: newest ?? filter.until,
      before: query.get("before") ?? undefined,
      limit: PAGE,
    };
    const [found, dead] = await Promise.all([
      call("get", "/v1/messages/search", { query: page, exact: true }),
      (filter.state ?? "dead") === "dead"
        ? call("get", "/v1/messages/causes", { query: conditions })
        : null,
    ]);
    const first = found.messages.at(0);
    newest ??= first && new Date(Date.parse(first.created_at) + 1).toISOString();
    return { ...found, causes: dead?.causes ?? [] };
  };
  const live = await watch(signal, load, filter.text ? SEARCH : undefined);

  return () => {
    const { messages: page, next, causes } = live.value;
    const search = button(
      t("Search"),
      async () => go(`messages?${queryOf(form.keys())}`),
      "primary.submit",
    );
    const pages = [
      next && link(t("Older"), `messages?${queryOf({ ...filter, before: next })}`, "button"),
      !filter.id && button(t("Newest"), async () => go(`messages?${queryOf(filter)}`)),
    ];
    const list = table(page, ({ id }) => id, {
      [t("Created")]: (own) => link(time(own.created_at), address`message/${own.id}`),
      [t("Job")]: (own) => breakable(own.job),
      [t("State")]: (own) => [
        badge(...states()[own.state]),
        " ",
        h("code.soft", null, own.problem?.code),
      ],
      Payload: (own) => brief(own.payload),
    });
    const nothing = next
      ? t("None matches so far. Older ones are yet to be searched.")
      : query.size > 0
        ? t("None matches, or none is older.")
        : t("Messages appear here once a collector or a caller hands them to the outbox.");
    const reach = newest && h("small.grow", null, t("Up to {time}", { time: moment(newest) }));
    return [
      heading(t("Messages")),
      h(
        "form.card.filters",
        null,
        form.fields(),
        row(search, query.size > 0 && link(t("Clear"), "messages", "button")),
      ),
      causes.length > 0 &&
        card(
          t("Dead messages by cause"),
          causes.map((own) => cause(own, filter)),
        ),
      list
        ? card(
            row(
              h("h2.grow", null, t("Results")),
              !filter.id && forAll(filter, jobs, causes.length > 0),
            ),
            list,
            row(pages, reach),
          )
        : empty(t("No messages"), nothing, next && pages),
    ];
  };
}

/**
 * A collector with destinations has no messages of its own: those are theirs, with it as their source.
 * @type {(query: URLSearchParams, jobs: Job[]) => Filter}
 */
function filterOf(query, jobs) {
  /** @type {Filter} */
  const filter = Object.fromEntries(
    [...query].filter(([key, value]) => value && KEYS.includes(key)),
  );
  const named = jobs.filter(({ name }) => name === filter.job);
  const isFeeder = named.length === 1 && routesOf(named[0]).length > 0 && !filter.state;
  return isFeeder
    ? { ...filter, job: undefined, source: filter.job }
    : { ...filter, id: filter.id?.trim() };
}

/** @type {(jobs: Job[]) => Field[]} */
function fields(jobs) {
  /** @type {(choices: [unknown, string][]) => Pick<Field, "kind" | "choices">} */
  const anyOf = (choices) => ({ kind: "choice", choices: [[undefined, t("Any")], ...choices] });
  /** @param {(job: Job) => boolean} isWanted */
  const those = (isWanted) => anyOf(jobs.filter(isWanted).map(({ name }) => [name, name]));
  return [
    { key: "text", label: t("Text in the payload") },
    { key: "id", label: t("Message id") },
    { key: "job", label: t("Queue"), ...those((job) => routesOf(job).length === 0) },
    { key: "source", label: t("Source collector"), ...those((job) => routesOf(job).length > 0) },
    {
      key: "state",
      label: t("State"),
      ...anyOf(Object.entries(states()).map(([state, [text]]) => [state, text])),
    },
    { key: "code", label: t("Problem's code") },
    { key: "since", label: t("Since"), kind: "time" },
    { key: "until", label: t("Until"), kind: "time" },
  ];
}

/** @type {(found: Schemas["Cause"], filter: Filter) => Child} */
function cause({ job, code, count: total, problem: newest }, filter) {
  const own = { ...filter, job, code, state: /** @type {const} */ ("dead") };
  const about = h(
    "span.row",
    null,
    h(
      "span.grow",
      null,
      link(
        t("{count} in {name}", { count: count(total), name: job }),
        messagesOf(Object.fromEntries(queryOf(own))),
      ),
    ),
    button(t("Retry"), () => retry(own)),
    button(t("Discard"), () => discard(own), "danger"),
  );
  return keyed(`${job} ${code}`, problem(newest, "bad", split(job), about));
}

/** The buttons for all that match, also on other pages.
 * @type {(filter: Filter, jobs: Job[], hasDead: boolean) => Child} */
function forAll(filter, jobs, hasDead) {
  const { job, state, code, text, source, since, until } = filter;
  const isSinkChosen = jobs.some((own) => own.name === job && isSink(own));
  const replaying = job && isSinkChosen && !code && (state ?? "delivered") === "delivered";
  const isInDoubt = code === "message_in_doubt";
  const discarded = state ?? (isInDoubt ? "pending" : "dead");
  const isStranded = job && state !== "delivered" && !jobs.some((own) => own.name === job);
  return [
    isStranded && button(t("Move to a delivery"), () => move(filter)),
    (hasDead || isInDoubt) && button(t("Retry all that match"), () => retry(filter)),
    replaying &&
      button(t("Replay all that match"), () => replay(job, { text, source, since, until })),
    !job && state === "delivered" && soft(t("To replay, choose a queue.")),
    (state || hasDead || isInDoubt) &&
      button(
        state || isInDoubt ? t("Discard all that match") : t("Discard the dead ones"),
        () => discard({ ...filter, state: discarded }),
        "danger",
      ),
  ];
}
