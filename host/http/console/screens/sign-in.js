import { button } from "../action.js";
import { Refusal, call, session } from "../api.js";
import { h } from "../dom.js";
import { Form, mistake } from "../form.js";
import { textOf } from "../json.js";
import { redraw } from "../live.js";
import { row } from "../parts.js";
import { t } from "../words.js";

/** @import { Child } from "../types.js" */

/** What a chat or an editor puts around a token that is pasted. */
const WRAPPING = /^(?:[\s\p{Cf}"'`“”‘’]|bearer\s)+|[\s\p{Cf}"'`“”‘’]+$/giu;

export class Gate {
  #entered;
  #isResuming = true;
  #form = new Form({}, () => ({
    fields: [
      {
        key: "token",
        label: t("Token"),
        kind: "password",
        help: t(
          "One that an admin has made for you, or the service's own: the file “token” in its data folder.",
        ),
      },
    ],
  }));

  /** @param {() => unknown} entered */
  constructor(entered) {
    this.#entered = entered;
  }

  /** With this tab's token, or with one in the address's fragment, which no server is sent. */
  async resume() {
    const [, linked] = location.hash.split("#token=");
    if (linked) {
      history.replaceState(null, "", "#overview");
    }
    const token = linked ?? session.token();
    await (token && this.#enter(token));
    this.#isResuming = false;
    redraw();
    setTimeout(() => !session.caller && document.querySelector("input")?.focus());
  }

  /** @param {string} pasted */
  #enter(pasted) {
    return this.#form.attempt(async () => {
      const token = pasted.replaceAll(WRAPPING, "");
      if (!/^[ -~]+$/.test(token)) {
        throw mistake(
          "token",
          t("That is not a token: it is empty, or holds a character that none has"),
        );
      }
      session.begin(token);
      try {
        session.caller = await call("get", "/v1/caller");
      } catch (thrown) {
        throw reworded(thrown);
      }
      this.#form.forgetEdits();
      await this.#entered();
    });
  }

  /**
   * @param {Child} brand
   * @param {Child} tongue
   */
  view(brand, tongue) {
    const form = this.#form;
    const enter = button(
      t("Sign in"),
      () => this.#enter(textOf(form.keys().token)),
      "primary.submit",
    );
    const content = [
      h("h1", null, brand),
      form.fields(),
      form.foot(),
      row(enter, h("span.grow"), tongue),
    ];
    return h("main.gate", { key: "gate" }, !this.#isResuming && h("form.card", null, content));
  }
}

/** @param {unknown} thrown */
function reworded(thrown) {
  const code = thrown instanceof Refusal ? thrown.problem.code : "";
  const message = {
    unauthorized: t("That token is wrong, has expired or was revoked"),
    forbidden: t("That token is for a program: it may only send or collect"),
  }[code];
  if (!message) {
    return thrown;
  }
  session.end();
  return new Refusal({ code, message, field: "token" });
}
