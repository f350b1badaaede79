// A screen says only what is so, and says how old that is.

import assert from "node:assert/strict";
import { TOKEN, eventually, scenario } from "../plant.js";

const CALM = "Everything is working";
const plant = { keep_alive: "1s", deliveries: { d: { collection: "out" } } };
const figure = (page, name) => page.locator(`dt:text-is("${name}") + dd`).innerText();

scenario("a service that is paused or stopped is not said to work", { plant }, async (it) => {
  await it.open("overview");
  await it.see(CALM);
  it.service.kill("SIGSTOP");
  await it.see(/What you see is \d+ secs old/);
  await it.gone(CALM);
  it.service.kill("SIGCONT");
  await it.see(CALM);
  it.service.kill("SIGKILL");
  await it.see("Check that its service is running");
  await it.gone(CALM);
});

scenario(
  "a full outbox needs attention",
  { plant, flags: ["--outbox-limit", "64KiB"] },
  async (it) => {
    await it.api("POST", "applications/plant/deliveries/d/pause");
    await it.open("overview");
    await it.see("Something is paused in: plant");
    await it.post("deliveries/d", { text: "x".repeat(70_000) });
    assert.equal(
      (await it.send("POST", "applications/plant/deliveries/d/messages", {})).status,
      429,
    );
    await it.see("outbox_full");
  },
);

scenario(
  "a database that nothing checks is not said to work",
  { plant: { deliveries: plant.deliveries } },
  async (it) => {
    await it.post("deliveries/d", { n: 1 });
    await it.inState("delivered", 1);
    await it.open("overview");
    await it.see("No Keep Alive checks the database of: plant");
    await it.api("PUT", "connections/db", {
      uri: "mongodb://127.0.0.1:9",
      database: "d",
      timeout_ms: 200,
    });
    await it.api("PUT", "applications/plant", { connection: "db", ...plant });
    await it.see("plant has been down");
  },
);

scenario("rates are the server's, and count no rejected message", { plant }, async (it) => {
  await it.post("deliveries/d", ...Array(200).keys());
  await it.inState("dead", 200);
  await it.open("overview");
  assert.equal(await figure(it.page, "Written per second"), "0");
  await it.post("deliveries/d", ...Array.from({ length: 180 }, () => ({})));
  await eventually(async () => {
    const { rate } = (await it.api("GET", "applications/plant/status")).deliveries[0];
    assert.equal(await it.page.locator(".chart").innerText(), "180");
    assert(Math.abs(Number(await figure(it.page, "Written per second")) - rate.per_second) < 1);
  });
  assert.equal((await it.stored("out")).length, 180);
});

scenario("the overview is updated in place", { plant }, async (it) => {
  await it.page.setViewportSize({ width: 1280, height: 400 });
  await it.open("overview");
  await it.see(CALM);
  const link = it.page.locator("td a").first();
  await link.focus();
  const place = () =>
    it.page.evaluate(() => [String(getSelection()), document.activeElement.textContent, scrollY]);
  await it.page.evaluate(() => getSelection().selectAllChildren(document.querySelector("td a")));
  const before = await place();
  await it.post("deliveries/d", { n: 1 });
  await eventually(async () => assert.equal(await it.page.locator(".chart").innerText(), "1"));
  assert.deepEqual(await place(), before);
  assert(before[0] === "d" && before[2] > 0, before);
});

scenario("a message's page follows it to its end", { plant }, async (it) => {
  await it.database.collection("out").insertOne({ _id: 1 });
  const [id] = (await it.post("deliveries/d", { _id: 1 })).ids;
  await it.open(`message/${id}`);
  await it.see("duplicate_key");
  await it.database.collection("out").deleteMany({});
  await it.api("POST", `messages/${id}/retry`);
  await it.gone("duplicate_key");
  await eventually(async () => assert.equal(await figure(it.page, "Inserted"), "1"));
  await it.api("DELETE", `messages/${id}`);
  await it.see("There is no message");
});

scenario("a connection's test ends with the keys that it was about", { plant }, async (it) => {
  await it.open("connections");
  await it.press("Test");
  await it.see("db passed the test");
  await it.api("PUT", "connections/db", { ...it.connection, database: "other" });
  await it.gone("db passed the test");
});

scenario(
  "the doctor shows that it is working",
  { plant: { collectors: { c: { collection: "in", sort: { n: 1 } } } } },
  async (it) => {
    let release;
    const held = new Promise((resolve) => (release = resolve));
    await it.page.route(/\/v1\/doctor/, (own) => held.then(() => own.continue()));
    await it.open("doctor");
    await it.see("Checking…");
    release();
    await it.see('createIndex({"n":1})');
    await it.database.collection("in").createIndex({ n: 1 });
    await it.press("Check again");
    await it.gone("createIndex");
    await it.see(/Checked \d+ secs? ago/);
  },
);

scenario("a pasted token is taken without its quotes, or is named as the cause", {}, async (it) => {
  await it.page.goto(it.origin);
  for (const [token, text] of [
    ["wrong", "That token is wrong"],
    ["tok…en", "That is not a token"],
  ]) {
    await it.signIn(token);
    await it.beside("Token", text);
  }
  await it.signIn(` “${TOKEN}”\u00a0`);
  await it.see("Nothing runs yet");
});
