// The HTTP API. The token travels in a header and never in a cookie, so no other site can act with it.

import { parse, stringify, tableOf } from "./json.js";
import { language, t } from "./words.js";

/** @import { Answer, Asking, Method, Operation, Problem, RouteOf, Schemas } from "./types.js" */

export const session = {
  /** @type {Schemas["Bearer"] | null} */
  caller: null,
  token: () => sessionStorage.getItem("token"),
  /** @param {string} token */
  begin: (token) => sessionStorage.setItem("token", token),
  end() {
    sessionStorage.removeItem("token");
    this.caller = null;
  },
};

/**
 * Whether the caller's role reaches this far. The server decides; this only hides what it would refuse.
 * @param {"view" | "operate" | "configure" | "admin"} role
 */
export function may(role) {
  const roles = ["view", "operate", "configure", "admin"];
  return roles.indexOf(session.caller?.role ?? "") >= roles.indexOf(role);
}

/** Whether the caller's scope has the whole of an application.
 * @type {(application: string) => boolean} */
export const hasAllOf = (application) =>
  !session.caller?.scope.length || session.caller.scope.includes(application);

/** A problem, as it is thrown. */
export class Refusal extends Error {
  /** @param {Omit<Problem, "details"> & Partial<Problem>} problem */
  constructor(problem) {
    super(problem.message);
    /** @type {Problem} */
    this.problem = { details: {}, ...problem };
  }
}

/**
 * All that a failure says. One that is no refusal is a fault of this page.
 * @param {unknown} thrown
 * @returns {Problem[]}
 */
export function problemsOf(thrown) {
  if (thrown instanceof Refusal) {
    const others = /** @type {Problem[] | undefined} */ (thrown.problem.details.others);
    return [thrown.problem, ...(others ?? [])];
  }
  reportError(thrown);
  const message = t("The console has failed within itself");
  return [{ code: "internal", message, details: { cause: String(thrown) } }];
}

/** For `catch`: makes nothing of a failure with this code.
 * @type {(code: string) => (thrown: unknown) => undefined} */
export const ignoring = (code) => (thrown) => {
  if (!(thrown instanceof Refusal && thrown.problem.code === code)) {
    throw thrown;
  }
};

/**
 * Rejects with a {@link Refusal}.
 * @template {Method} M
 * @template {RouteOf<M>} P
 * @param {M} method
 * @param {P} route
 * @param {Asking<Operation<M, P>>} [asking]
 * @returns {Promise<{ body: Answer<Operation<M, P>>, revision: string }>}
 */
export async function request(method, route, asking) {
  const { path, query, header, body, exact } = tableOf(asking);
  const filled = route.replaceAll(/\{(\w+)\}/g, (_, name) =>
    encodeURIComponent(String(tableOf(path)[name])),
  );
  const token = session.token();
  const headers = { Authorization: `Bearer ${token}`, "Accept-Language": language() };
  let response, answer;
  try {
    response = await fetch(`.${filled}?${queryOf(tableOf(query))}`, {
      method: method.toUpperCase(),
      headers: [...Object.entries(headers), ...queryOf(tableOf(header))],
      body: body instanceof Blob || body === undefined ? body : stringify(body),
    });
    const text = await response.text();
    answer = response.status === 204 ? undefined : exact ? parse(text) : JSON.parse(text);
  } catch {
    throw new Refusal({
      code: "offline",
      message: t("Eclusa does not answer"),
      hint: t("Check that its service is running, and the network to it."),
    });
  }
  if (response.status === 401 && session.token() === token) {
    session.end();
  }
  if (!response.ok) {
    throw new Refusal(answer);
  }
  return { body: answer, revision: response.headers.get("ETag") ?? "" };
}

/**
 * @template {Method} M
 * @template {RouteOf<M>} P
 * @param {M} method
 * @param {P} route
 * @param {Asking<Operation<M, P>>} [asking]
 */
export const call = async (method, route, asking) => (await request(method, route, asking)).body;

/** Without the values that are blank.
 * @type {(values: Record<string, unknown>) => URLSearchParams} */
export const queryOf = (values) =>
  new URLSearchParams(
    Object.entries(values).flatMap(([name, value]) => (value ? [[name, String(value)]] : [])),
  );
