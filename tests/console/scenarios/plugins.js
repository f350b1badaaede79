// Choosing, trying and swapping versions.

import assert from "node:assert/strict";
import { eventually, scenario } from "../plant.js";

const on = (keys, others = {}) => ({
  probes: ["1.0.0", "1.1.0"],
  plant: {
    versions: { probe: "1.0.0" },
    deliveries: { d: { collection: "out", plugin: "probe", ...keys } },
    ...others,
  },
});
const inUse = async (it) => (await it.api("GET", "applications/plant/status")).plugins.probe;
const shows = (it, version) =>
  it.see(`probe@${version}`, it.page.locator("section", { hasText: "In use" }));

scenario(
  "a version is tried, swapped to and rolled back",
  on({ keyed: true, skews_in: "1.1.0" }),
  async (it) => {
    await it.post("deliveries/d", { k: 1, v: 6 }, { k: 2, v: 7 });
    await it.inState("delivered", 2);
    await it.open("plugins");
    await it.press("Try");
    await it.see("Compared", it.dialog);
    assert.match(await it.dialog.innerText(), /Compared\s+2\s+Different\s+1[\s\S]*\b7\s+8\b/);
    assert.equal(await inUse(it), "1.0.0");
    await it.agree("Swap plant to probe@1.1.0?", "Swap");
    await it.post("deliveries/d", { k: 3, v: 7 });
    await eventually(async () => assert.equal((await it.stored("out"))[2].v, 8));
    await it.press("Roll back");
    await it.agree("Roll plant back to probe@1.0.0?", "Roll back");
    assert.equal(await inUse(it), "1.0.0");
  },
);

scenario("an automatic rollback shows without a reload", on({ traps_in: "1.1.0" }), async (it) => {
  await it.open("plugins");
  await it.press("Swap");
  await it.agree("Swap plant to probe@1.1.0?", "Swap");
  await shows(it, "1.1.0");
  await it.post("deliveries/d", 1, 2, 3);
  await it.see("rolled back by itself");
  await shows(it, "1.0.0");
  await it.gone("now runs");
  await eventually(async () => assert.equal((await it.stored("out"))[2].by, "1.0.0"));
});

const withCheckpoint = {
  ...on({ traps_in: "2.0.0" }, { collectors: { c: { collection: "in", plugin: "probe" } } }),
  probes: ["1.0.0", "2.0.0"],
};

scenario("a rollback that was refused shows, and is made by hand", withCheckpoint, async (it) => {
  const run = () => it.api("POST", "applications/plant/collectors/c/runs");
  await run();
  await it.api("PUT", "applications/plant/plugin", { plugin: "probe@2.0.0" });
  await it.database.collection("in").insertOne({ n: 3 });
  await run();
  await it.open("plugins");
  await it.post("deliveries/d", 1, 2, 3);
  await it.see("has failed on probation, and cannot be rolled back");
  await it.see("rollback refused");
  await it.press("Roll back");
  await it.agree("messages will repeat", "Roll back");
  assert.equal(await inUse(it), "1.0.0");
});

scenario(
  "a swap that is refused names its job, and a bad file its fault",
  on({ refused_by: "1.1.0" }),
  async (it) => {
    await it.open("plugins");
    await it.press("Swap");
    await it.see("dislikes <b>the job</b>");
    await it.page.getByRole("status").getByRole("link", { name: "plant/d" }).waitFor();
    assert.equal(await inUse(it), "1.0.0");
    await it
      .field("Add a plugin")
      .setInputFiles({ name: "a.wasm", mimeType: "application/wasm", buffer: Buffer.from("text") });
    await it.see("plugin_invalid");
  },
);

scenario("a job's form chooses a version and a transformer", on({}), async (it) => {
  await it.open("job/plant/deliveries/d");
  assert.deepEqual(await it.options("Transformer"), ["None", "probe"]);
  assert.equal(await it.field("Version").inputValue(), "1.0.0");
  await it.choose("Version", "1.1.0");
  await it.type({ Payload: "1" });
  await it.press("Preview");
  await it.see('"by": "1.1.0"');
  assert.equal(await inUse(it), "1.0.0");
  await it.press("Save");
  await it.agree("moves to probe@1.1.0", "Save");
  await it.see("d was saved");
  assert.equal(await inUse(it), "1.1.0");

  await it.choose("Plugin", "mongodb");
  await it.choose("Transformer", "probe");
  await it.type({ "Settings, as a JSON object": '{"stamps_in": "1.1.0"}', Payload: "[5]" });
  await it.press("Send it for real");
  await it.agree("Save your changes first?", "Save and send");
  await eventually(async () => assert.equal((await it.stored("out"))[0].was, 5));
});
