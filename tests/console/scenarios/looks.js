// Every screen is translated, fits its width and passes axe-core. With ECLUSA_SCREENSHOTS set to a
// folder, it keeps a picture of each there, in both languages, both schemes and both widths.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { test } from "node:test";
import axe from "axe-core";
import { SINCE, eventually, scenario } from "../plant.js";

const { ECLUSA_SCREENSHOTS } = process.env;
const FOLDER = new URL("../../../host/http/console/", import.meta.url);
const LONG = "temperatures_of_the_second_pasteuriser_on_the_northern_bottling_line";

const read = (name) => readFileSync(new URL(name, FOLDER), "utf8");
const sources = readdirSync(FOLDER, { recursive: true }).filter((name) => /\.[jt]s$/.test(name));

test("every word is translated, with the same blanks", async () => {
  const { PORTUGUESE } = await import(
    `data:text/javascript,${encodeURIComponent(read("pt-BR.js"))}`
  );
  const calls = sources.flatMap((name) => [
    ...read(name).matchAll(/\bt\(\s*(["'])(.*?)\1\s*[,)]/g),
  ]);
  assert.deepEqual(
    [...new Set(calls.map((own) => own[2]))].toSorted(),
    Object.keys(PORTUGUESE).toSorted(),
  );
  const blanks = (text) => text.match(/\{\w+\}/g)?.toSorted();
  Object.entries(PORTUGUESE).forEach(([english, own]) =>
    assert.deepEqual(blanks(own), blanks(english)),
  );
});

test("no type is any", () => {
  assert.deepEqual(
    sources.filter((name) => /[{<|(,:] ?any ?[}>[|),;]/.test(read(name))),
    [],
  );
});

const plant = {
  keep_alive: "1s",
  versions: { probe: "1.0.0" },
  collectors: {
    [LONG]: { collection: "in", filter: SINCE, every: "1s", deliver_to: "state, erp" },
    copy: {
      collection: "in",
      operation: "watch",
      copy_existing: true,
      format: "ejson",
      every: "1s",
      deliver_to: "mirror",
    },
    fussy: { collection: "in", plugin: "probe", sets_aside_in: "1.0.0" },
  },
  deliveries: {
    state: { collection: "state", mode: "upsert", keys: "n" },
    mirror: { collection: "copy", mode: "mirror", host: { allow_delete: true } },
    posts: { collection: "posts", transformer: "probe", enabled: false },
  },
  webhooks: {
    erp: { url: "http://127.0.0.1:9/orders", secret: "YSBzZWNyZXQgdGhhdCBvbmx5IHRlc3RzIGtub3c=" },
  },
};

const all = ["en", "pt-BR"].flatMap((language) =>
  ["light", "dark"].flatMap((scheme) => [1280, 360].map((width) => ({ language, scheme, width }))),
);

/** Runs in the page: the controls that stand beyond its edge, and the headings that split a word. */
function misfits() {
  const beyond = [...document.querySelectorAll("main *, dialog *")].filter(
    (own) => own.getBoundingClientRect().right > innerWidth + 1 && !own.closest("pre"),
  );
  const isSplit = (node) =>
    [...node.data.matchAll(/\p{L}+/gu)].some(({ 0: word, index }) => {
      const range = new Range();
      range.setStart(node, index);
      range.setEnd(node, index + word.length);
      return range.getClientRects().length > 1;
    });
  const headings = [...document.querySelectorAll("h1, h2")];
  const split = headings.filter((own) =>
    [...own.childNodes].some((node) => node.data && isSplit(node)),
  );
  const scrolled = [document.documentElement].filter((own) => own.scrollWidth > innerWidth);
  return [...beyond, ...split, ...scrolled].map((own) => own.outerHTML.slice(0, 120));
}

scenario(
  "every screen fits and is accessible",
  { plant, probes: ["1.0.0", "1.1.0"] },
  async (it) => {
    const { page } = it;
    const [dead] = (await it.post("deliveries/state", { note: "it has no key" })).ids;
    await it.api("POST", "applications/plant/collectors/fussy/runs");
    await it.api("POST", "tokens", {
      name: "line-1",
      role: "send",
      scope: ["plant/state"],
      expires: "90d",
    });
    await it.api("PUT", "applications/plant/plugin", { plugin: "probe@1.1.0" });
    await eventually(async () => assert.equal((await it.stored("copy")).length, 3));
    await it.database.collection("copy").deleteOne({ _id: 1 });
    await it.api("POST", "applications/plant/collectors/copy/verify");
    const office = { ...it.connection, database: `${it.connection.database}_office` };
    await it.api("PUT", "connections/office", office);
    await it.api("PUT", "mirrors/site7", { from: "db", to: "office", origin: "site-7" });

    const click = (selector, result) => async () => {
      await page.locator(selector).first().click();
      await page.locator(result).first().waitFor();
    };
    const screens = [
      ["overview"],
      ["connections", click("td button", ".badge")],
      ["connection/db"],
      ["applications"],
      ["application/plant", click("button.danger", "dialog")],
      ["history/plant", click("main button", "dialog")],
      [`job/plant/collectors/${LONG}`, click("section:last-child button", "h3")],
      ["job/plant/collectors/fussy"],
      ["job/plant/deliveries/posts"],
      ["job/plant/webhooks/erp"],
      ["messages"],
      [`message/${dead}`],
      ["mirrors", () => page.locator("td code").first().waitFor()],
      ["mirror/site7"],
      ["plugins"],
      ["plugins", click(".ends button", "dialog")],
      ["plugin/mongodb"],
      ["doctor", () => page.locator(".notice").first().waitFor()],
      ["tokens"],
      ["audit", click("summary", "pre")],
      ["overview", click("nav button:last-child", ".gate form")],
    ];
    await it.open("overview");
    for (const { language, scheme, width } of ECLUSA_SCREENSHOTS ? all : [all[0], all.at(-1)]) {
      await page.evaluate((own) => localStorage.setItem("language", own), language);
      await page.emulateMedia({ colorScheme: scheme });
      await page.setViewportSize({ width, height: 800 });
      for (const [at, [route, prepare]] of screens.entries()) {
        const name = `${language}-${scheme}-${width}-${String(at).padStart(2, "0")}`;
        await it.open(route);
        await prepare?.();
        if (ECLUSA_SCREENSHOTS) {
          await page.screenshot({ path: `${ECLUSA_SCREENSHOTS}/${name}.png`, fullPage: true });
        }
        assert.deepEqual(await page.evaluate(misfits), [], `${name} ${route}`);
        await page.evaluate(axe.source);
        const { violations } = await page.evaluate(() =>
          globalThis.axe.run({ preload: false, resultTypes: ["violations"] }),
        );
        const grave = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
        assert.deepEqual(
          grave.map(({ id, nodes }) => `${id}: ${nodes[0].html}`),
          [],
          `${name} ${route}`,
        );
      }
    }
  },
);
