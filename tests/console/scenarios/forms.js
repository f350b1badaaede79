// A form saves what it shows, and loses nothing.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { MARKUP, SINCE, TOKEN, eventually, probe, scenario } from "../plant.js";

const { SECURED, PASSWORD } = process.env;
const state = {
  collection: "state",
  mode: "upsert",
  keys: "k",
  template: '{"k": "{{payload.k}}"}',
};

scenario("an operator goes from an empty store to a written document", {}, async (it) => {
  const { page, type, press, see, field, choose } = it;
  const follow = (name) => page.getByRole("link", { name, exact: true }).first().click();
  await it.database.collection("events").insertOne({ _id: 1, at: new Date(1000), note: MARKUP });
  await it.open("overview");
  await follow("Add a connection");
  await type({ Name: "db", "Connection URI": it.connection.uri, Database: it.connection.database });
  await field("Database").press("Enter");
  await see("db was saved");
  await follow("Applications");
  await follow("Add an application");
  await type({ Name: MARKUP.replace("/", "") });
  await press("Save");
  await it.beside("Name", "<b>bold");
  await type({ Name: "plant" });
  await press("Save");
  await follow("Add a delivery");
  await type({ Name: "copy", "Destination collection": "copy" });
  await choose("Mode", "Update or create (upsert)");
  await press("Save");
  await it.beside("Keys", "This mode needs keys");
  await type({ Keys: "_id" });
  await press("Save");
  await see("copy was saved");
  await follow("Applications");
  await follow("Add a collector");
  await page.locator("datalist option[value=events]").waitFor({ state: "attached" });
  await type({ Name: "events", Collection: "events", Interval: "1s", Filter: SINCE });
  await field("copy").check();
  await press("Save");
  await eventually(async () => assert.equal((await it.stored("copy"))[0].note, MARKUP));
  await follow("Messages");
  await page.locator("td a").first().click();
  await eventually(async () =>
    assert.match(await page.locator("main").innerText(), /Upserted\s+1/),
  );
  await see(MARKUP);
});

scenario("a password is tested and stored, and never comes back", {}, async (it) => {
  const answers = [];
  it.page.on("response", (own) => answers.push(own.text().catch(() => "")));
  await it.open("connection");
  await it.type({
    Name: "db",
    "Connection URI": SECURED.replace("//", "//cms:secret@"),
    Database: "plant",
  });
  await it.press("Save");
  await it.beside("Connection URI", "in “Password”");
  assert.doesNotMatch(await it.page.locator("main").innerText(), /password_env/);
  await it.type({
    "Connection URI": SECURED,
    User: "cms",
    Password: "wrong",
    "Test collection": "events",
  });
  await it.press("Test");
  await it.see("set “Authentication database”");
  await it.type({ Password: PASSWORD });
  await it.gone("failed the test");
  await it.press("Test");
  await it.see("About 3 documents");
  await it.press("Save");
  await it.page.getByRole("link", { name: "db", exact: true }).click();
  assert.equal(await it.field("Password").inputValue(), "");
  await it.press("Test");
  await it.see("db passed the test");
  assert((await Promise.all(answers)).every((text) => !text.includes(PASSWORD)));
});

scenario(
  "a plugin that is chosen and unchosen leaves its settings",
  { plant: { deliveries: { state } }, probes: ["1.0.0"] },
  async (it) => {
    await it.open("job/plant/deliveries/state");
    await it.choose("Plugin", "probe");
    await it.see("Settings of probe");
    await it.choose("Plugin", "mongodb");
    await it.press("Save");
    await it.see("state was saved");
    assert.deepEqual(await it.api("GET", "applications/plant/deliveries/state"), state);
    await it.post("deliveries/state", { k: 1 }, { k: 1 });
    await it.inState("delivered", 2);
    assert.equal((await it.stored("state")).length, 1);

    await it.choose("Plugin", "probe");
    await it.press("Save");
    await eventually(async () =>
      assert.deepEqual(await it.api("GET", "applications/plant/deliveries/state"), {
        collection: "state",
        plugin: "probe",
      }),
    );
  },
);

scenario("a service that is chosen and unchosen leaves TLS and the replica set", {}, async (it) => {
  const keys = { uri: "mongodb://127.0.0.1:9", database: "d", tls: true, replica_set: "rs0" };
  await it.api("PUT", "connections/db", keys);
  await it.open("connection/db");
  await it.choose("Service", "MongoDB Atlas");
  await it.gone("Replica set");
  await it.choose("Service", "MongoDB (self-hosted)");
  assert(await it.field("Connect with TLS").isChecked());
  await it.press("Save");
  await it.see("db was saved");
  assert.deepEqual(await it.api("GET", "connections/db"), keys);
});

scenario(
  "what is sent for real goes where the preview showed",
  { plant: { deliveries: { d: { collection: "old" } } } },
  async (it) => {
    await it.open("job/plant/deliveries/d");
    await it.type({ "Destination collection": "new", Payload: '{"n": 9007199254740993}' });
    await it.press("Preview");
    await it.see('"n": 9007199254740993');
    await it.press("Send it for real");
    await it.agree("Save your changes first?", "Save and send");
    await it.see("At the destination");
    assert.deepEqual(await it.stored("old"), []);
    assert.equal(String((await it.stored("new"))[0].n), "9007199254740993");
  },
);

scenario(
  "a new item never replaces one of its name",
  { plant: { deliveries: { state } } },
  async (it) => {
    await it.open("application");
    await it.page.route(/\/v1\/applications\/plant/, (own) =>
      own.request().method() === "GET" ? own.abort() : own.continue(),
    );
    await it.type({ Name: "plant" });
    await it.press("Save");
    await it.beside("Name", "is taken");
    assert.deepEqual((await it.api("GET", "applications/plant")).deliveries, { state });
  },
);

scenario(
  "free settings cannot hold a key that has a field",
  { plant: { collectors: { c: { collection: "in", plugin: "probe" } } }, probes: ["1.0.0"] },
  async (it) => {
    const label = "Settings, as a JSON object";
    await it.open("job/plant/collectors/c");
    for (const [text, refusal] of [
      ['{"collection": "orders"}', "has a field of its own"],
      ["[1]", "must be a JSON object"],
      ["{a: 1}", "not valid JSON"],
      ['{"refused_by": "1.0.0"}', "dislikes <b>the job</b>"],
    ]) {
      await it.type({ [label]: text });
      await it.press("Save");
      await it.beside(label, refusal);
    }
    await it.type({ [label]: '{"own": 1.0}' });
    await it.press("Save");
    await it.see("c was saved");
    const saved = await it.send("GET", "applications/plant/collectors/c");
    assert.equal(await saved.text(), '{"collection":"in","plugin":"probe","own":1.0}');
  },
);

scenario(
  "a half-filled form outlasts a language, an upload, a link and a token",
  { plant: {} },
  async (it) => {
    const { token } = await it.api("POST", "tokens", { name: "brief", role: "admin" });
    await it.open("plugins", token);
    let release;
    const held = new Promise((resolve) => (release = resolve));
    await it.page.route(/\/v1\/plugins\?/, async (own) => {
      await (own.request().method() === "POST" && held);
      await own.continue();
    });
    await it.field("Add a plugin").setInputFiles({
      name: "p.wasm",
      mimeType: "application/wasm",
      buffer: readFileSync(probe("1.0.0")),
    });
    await it.see("Compiling p.wasm");
    await it.page.evaluate(() => (location.hash = "job/plant/deliveries"));
    await it.type({ Name: "d", "Destination collection": "out" });
    release();
    await it.see("probe@1.0.0 was added");
    await it.press("Português");
    assert.equal(await it.field("Coleção de destino").inputValue(), "out");
    await it.press("English");
    await it.page.getByRole("link", { name: "Overview" }).click();
    await it.agree("Leave without saving?", "Cancel");
    await it.api("DELETE", "tokens/brief");
    await it.signIn(TOKEN);
    await it.press("Save");
    await it.see("d was saved");
    assert.deepEqual(await it.api("GET", "applications/plant/deliveries/d"), { collection: "out" });
  },
);

scenario(
  "a form follows another's save, and never writes over it unseen",
  { plant: { deliveries: { state } } },
  async (it) => {
    const route = "applications/plant/deliveries/state";
    await it.open("job/plant/deliveries/state");
    await it.type({ "Timestamp field": "mine" });
    await it.api("PUT", route, { ...state, collection: "theirs" });
    await eventually(async () =>
      assert.equal(await it.field("Destination collection").inputValue(), "theirs"),
    );
    await it.api("PUT", route, { ...state, timestamp_field: "theirs" });
    await it.see("Somebody else has changed a field");
    await it.press("Save");
    await it.see("revision_mismatch");
    await it.press("Drop my changes");
    assert.equal(await it.field("Timestamp field").inputValue(), "theirs");
    assert.equal((await it.api("GET", route)).timestamp_field, "theirs");
  },
);

scenario(
  "deleting an application first says what goes with it",
  { plant: { deliveries: { state: { ...state, enabled: false } } } },
  async (it) => {
    await it.post("deliveries/state", { k: 1 });
    await it.open("application/plant");
    await it.press("Delete");
    await it.see("Removes the delivery plant/state", it.dialog);
    await it.agree("1 of its messages are still in the outbox", "Cancel");
    await it.api("GET", "applications/plant");
    await it.press("Delete");
    await it.agree("Delete plant?", "Delete");
    await it.see("No applications");
    await it.press("Discard");
    await it.agree("Discard 1 message(s)", "Discard");
    await it.inState("pending", 0);
  },
);

scenario(
  "an export is imported again, with its changes shown first",
  { plant: { deliveries: { state } } },
  async (it) => {
    await it.open("applications");
    const [download] = await Promise.all([it.page.waitForEvent("download"), it.press("Export")]);
    await it.api("DELETE", "applications/plant/deliveries/state");
    await it.field("Import").setInputFiles(await download.path());
    await it.agree("Adds the delivery plant/state", "Import");
    assert.deepEqual(await it.api("GET", "applications/plant/deliveries/state"), state);
  },
);
