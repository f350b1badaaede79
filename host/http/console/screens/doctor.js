import { button } from "../action.js";
import { call, problemsOf } from "../api.js";
import { split } from "../jobs.js";
import { redraw } from "../live.js";
import { card, empty, heading, keyed, soft, working } from "../parts.js";
import { problem } from "../problem.js";
import { age, language, t } from "../words.js";

/** @import { Child, Problem, Schemas, Screen } from "../types.js" */

/** It asks every server, so it runs only when somebody wants it to.
 * @type {Screen} */
export async function doctor() {
  /** @type {{ findings: Schemas["Finding"][], at: number } | { failure: Problem } | null} */
  let result = null;
  let wordedIn = "";
  const examine = async () => {
    result = null;
    wordedIn = language();
    result = await call("get", "/v1/doctor").then(
      ({ findings }) => ({ findings, at: Date.now() }),
      (thrown) => ({ failure: problemsOf(thrown)[0] }),
    );
    redraw();
  };
  return () => {
    if (wordedIn !== language()) {
      examine();
    }
    return [
      heading(t("Doctor"), result && button(t("Check again"), examine)),
      soft(
        t(
          "Each job is checked against its server: indexes, watermark types, privileges and the clock. Nothing is changed.",
        ),
      ),
      !result
        ? working(t("Checking…"))
        : "failure" in result
          ? problem(result.failure)
          : report(result.findings, result.at),
    ];
  };
}

/** @type {(findings: Schemas["Finding"][], at: number) => Child} */
function report(findings, at) {
  const when = t("Checked {age} ago.", { age: age(at) });
  const bySubject = Map.groupBy(findings, (found) => found.job ?? found.application);
  return [
    findings.length === 0 ? empty(t("Nothing to mend"), when) : soft(when),
    [...bySubject].map(([name, own]) =>
      keyed(
        name,
        card(
          name,
          own.map((found) => problem(found, "warn", split(name))),
        ),
      ),
    ),
  ];
}
