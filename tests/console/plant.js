// What every scenario starts from: a service, a database and a page of its own, in headless Chromium.
//
// The suite starts the servers, and names them in the environment. With ECLUSA_CONSOLE_FILES set to
// a folder, the console's scripts come from there, so that a change to them needs no build.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { MongoClient } from "mongodb";
import { chromium } from "playwright-core";

const { ECLUSA, MONGODB, PLUGINS, ECLUSA_CHROMIUM, ECLUSA_CONSOLE_FILES, PATH } = process.env;
const TIMEOUT = 30_000;

export const TOKEN = "a-token-for-the-console";
export const SINCE = '{"at": {"$gt": {"$date": "{{last_run}}"}}}';
export const MARKUP = "<img src=x onerror=alert(1)><b>bold</b>";
export const probe = (version) => `${PLUGINS}/probe-${version}.wasm`;
export const readings = (count) =>
  Array.from({ length: count }, (_, n) => ({
    _id: n,
    n,
    at: new Date(Date.UTC(2024, 2, 1, 8, 0, n)),
  }));

const onPath = PATH.split(":").flatMap((folder) =>
  ["chromium", "chromium-browser", "google-chrome"].map((name) => `${folder}/${name}`),
);
const executablePath = ECLUSA_CHROMIUM ?? onPath.find(existsSync);
assert(executablePath, "install Chromium, or name it in ECLUSA_CHROMIUM");
const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
const mongodb = await new MongoClient(MONGODB).connect();
after(() => Promise.all([browser.close(), mongodb.close()]));

/** Waits until a check stops failing, for what the service does in its own time. */
export async function eventually(check) {
  for (const end = Date.now() + TIMEOUT; Date.now() < end; await sleep(100)) {
    try {
      return await check();
    } catch {
      continue;
    }
  }
  return check();
}

async function serve(folder, flags) {
  const env = { ...process.env, ECLUSA_DATA: `${folder}/data`, ECLUSA_TOKEN: TOKEN };
  const service = spawn(ECLUSA, ["serve", "--listen", "127.0.0.1:0", ...flags], { env });
  let said = "";
  [service.stdout, service.stderr].forEach((pipe) => pipe.on("data", (text) => (said += text)));
  return { service, origin: await eventually(() => /http:\/\/127\.0\.0\.1:\d+/.exec(said)[0]) };
}

/** Fails the scenario for anything that a page must never do. */
function police(page, origin, faults) {
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on(
    "console",
    (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()),
  );
  page.on(
    "request",
    (own) => own.url().replace("blob:", "").startsWith(origin) || faults.push(own.url()),
  );
  page.on("dialog", (own) =>
    own.type() === "beforeunload" ? own.accept() : faults.push("a script ran"),
  );
}

function hands(page, origin) {
  const field = (label) => page.getByLabel(label, { exact: true });
  const see = (text, within = page) => within.getByText(text).first().waitFor();
  const press = (name, within = page) =>
    within.getByRole("button", { name, exact: true }).first().click();
  const dialog = page.getByRole("dialog");
  const notes = async (label) =>
    page.locator(`[id="${await field(label).getAttribute("aria-describedby")}"]`);
  return {
    field,
    see,
    press,
    dialog,
    gone: (text) => page.getByText(text).first().waitFor({ state: "hidden" }),
    choose: (label, text) => field(label).selectOption({ label: text }),
    options: (label) => field(label).locator("option").allInnerTexts(),
    beside: async (label, text) => see(text, await notes(label)),
    async type(fields) {
      for (const [label, value] of Object.entries(fields)) {
        await field(label).fill(value);
      }
    },
    /** Reads what a question says, and agrees. */
    async agree(text, verb) {
      await see(text, dialog);
      await press(verb, dialog);
      await dialog.waitFor({ state: "hidden" });
    },
    async signIn(token) {
      await field("Token").fill(token);
      await press("Sign in");
    },
    async open(route, token = TOKEN) {
      await page.goto(`${origin}/healthz`);
      await page.evaluate((own) => sessionStorage.setItem("token", own), token);
      await page.goto(`${origin}/#${route}`);
      await page.locator("h1").waitFor();
    },
  };
}

let count = 0;

/**
 * `plant` has the keys of the application `plant`, and `probes` the versions that are added first.
 * With no `plant`, the store is empty.
 */
export function scenario(name, { plant, probes = [], flags = [] }, run) {
  test(name, async (context) => {
    const folder = mkdtempSync(`${tmpdir()}/eclusa-console-`);
    const { service, origin } = await serve(folder, flags);
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, locale: "en-GB" });
    const database = mongodb.db(`console_${process.pid}_${count++}`);
    context.after(async () => {
      const ended = service.exitCode ?? service.signalCode ?? once(service, "exit");
      service.kill("SIGKILL");
      await Promise.all([page.close(), ended]);
      rmSync(folder, { recursive: true });
    });
    const faults = [];
    police(page, origin, faults);
    page.setDefaultTimeout(TIMEOUT);
    if (ECLUSA_CONSOLE_FILES) {
      const fileOf = (url) => ECLUSA_CONSOLE_FILES + url.slice(`${origin}/console`.length);
      await page.route(`${origin}/console/**`, (own) =>
        own.fulfill({ path: fileOf(own.request().url()) }),
      );
    }

    const send = (method, route, body, type = "application/json") =>
      fetch(`${origin}/v1/${route}`, {
        method,
        body: body?.constructor === Object ? JSON.stringify(body) : body,
        headers: { Authorization: `Bearer ${TOKEN}`, "Content-Type": type },
      });
    const api = async (...request) => {
      const answer = await send(...request);
      const text = await answer.text();
      assert(answer.ok, text);
      return text && JSON.parse(text);
    };
    const post = (job, ...payloads) =>
      api(
        "POST",
        `applications/plant/${job}/messages`,
        payloads.map((own) => JSON.stringify(own)).join("\n"),
        "application/x-ndjson",
      );
    const stored = (collection) =>
      database.collection(collection).find().sort({ _id: 1 }).toArray();
    const inState = (state, wanted) =>
      eventually(async () => {
        const { messages } = await api("GET", `messages?state=${state}&limit=1000`);
        assert.equal(messages.length, wanted);
        return messages;
      });

    for (const version of probes) {
      await api("POST", "plugins", readFileSync(probe(version)));
    }
    const connection = { uri: MONGODB, database: database.databaseName };
    if (plant) {
      await database.collection("in").insertMany(readings(3));
      await api("PUT", "connections/db", connection);
      await api("PUT", "applications/plant", { connection: "db", ...plant });
    }
    const all = { page, origin, service, database, connection, send, api, post, stored, inState };
    try {
      await run({ ...all, ...hands(page, origin) });
    } catch (error) {
      console.error(faults, await page.locator("body").innerText());
      throw error;
    }
    assert.deepEqual(faults, []);
    assert.equal(await page.locator("main b, main img[src=x]").count(), 0);
  });
}
