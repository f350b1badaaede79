// A mirror of a whole database.

import assert from "node:assert/strict";
import { eventually, readings, scenario } from "../plant.js";

/** Saves the connection `office`, and gives its database. */
async function addOffice(it) {
  const database = `${it.connection.database}_office`;
  await it.api("PUT", "connections/office", { ...it.connection, database });
  return it.database.client.db(database);
}

const names = async (database) =>
  (await database.listCollections().toArray()).map(({ name }) => name).toSorted();

scenario("a database mirror is added, verified, repaired and paused", { plant: {} }, async (it) => {
  const office = await addOffice(it);
  await it.database.collection("scratch_1").insertMany(readings(1));
  await it.open("mirrors");
  await it.page.getByRole("link", { name: "Add a mirror" }).click();
  await it.type({ Name: "site7", "Collections to leave out": "scratch_*, other" });
  await it.choose("Source connection", "db");
  await it.press("Save");
  await it.beside("Connection of the copy", "config_invalid");
  await it.choose("Connection of the copy", "office");
  await it.press("Save");
  const line = it.page.locator("tr", { hasText: "db → office" });
  await it.see("Following 1 collection(s)", line);
  await eventually(async () => assert.equal(await office.collection("in").countDocuments(), 3));
  assert.deepEqual(await names(office), ["in"]);

  await office.collection("in").deleteOne({ _id: 1 });
  await it.open("overview");
  await it.press("Verify", line);
  await it.see("differed", line);
  assert.equal(await it.page.locator(".flows").count(), 0);
  await line.getByRole("link", { name: "site7" }).click();
  await it.see(/^in$/, it.page.locator("tr", { hasText: '{"_id":1}' }));
  await it.press("Repair");
  await it.agree("Repair the copy of site7?", "Repair");
  await it.see(/^repaired$/, line);
  assert.equal(await office.collection("in").countDocuments(), 3);

  await it.press("Pause", line);
  await it.see(/^Paused$/, line);
  await it.press("Resume", line);
  await it.see("Following", line);
  await it.api("POST", "applications/site7/deliveries/copy/pause");
  await it.press("Resume", line);
  await line.getByRole("button", { name: "Pause" }).waitFor();

  await it.press("Rename");
  await it.type({ "New name": "north" });
  await it.agree("Rename site7?", "Rename");
  await it.page.getByRole("heading", { level: 1, name: "north" }).waitFor();
  await it.press("Delete");
  await it.agree("The copy stays as it is.", "Delete");
  await it.see("No mirrors");
});

scenario("a stopped collection is reset only after a question", { plant: {} }, async (it) => {
  const office = await addOffice(it);
  await it.database.collection("old orders").insertMany(readings(2));
  await it.api("PUT", "mirrors/site7", { from: "db", to: "office" });
  await it.open("mirrors");
  await it.see("Following 2 collection(s)");
  await it.database.collection("old orders").drop();
  await it.press("Reset the collection");
  await it.press("Cancel", it.dialog);
  assert.deepEqual(await names(office), ["in", "old orders"]);

  await it.open("overview");
  await it.see("collection_stopped");
  assert.equal(await it.page.getByText("collection_stopped").count(), 1);
  await it.press("Reset the collection");
  await it.agree("Reset old orders in the copy of site7?", "Reset");
  await it.gone("collection_stopped");
  await eventually(async () => assert.deepEqual(await names(office), ["in"]));
});

scenario(
  "a database mirror is imported, and no job's form offers it",
  { plant: {} },
  async (it) => {
    await addOffice(it);
    await it.open("applications");
    const buffer = Buffer.from('[mirrors.site7]\nfrom = "db"\nto = "office"');
    await it.field("Import").setInputFiles({ name: "site7.toml", mimeType: "text/plain", buffer });
    await it.agree("Adds the mirror site7", "Import");

    for (const route of ["applications", "job/plant/collectors"]) {
      await it.open(route);
      assert.doesNotMatch(await it.page.locator("main").innerText(), /site7/);
    }
    await it.open("job/site7/deliveries/copy");
    await it.see("no settings of their own");
    assert.equal(await it.page.locator("main form").count(), 0);
    await it.open("application/site7");
    assert.equal(await it.field("Source connection").inputValue(), "db");

    await it.open("messages?job=site7/copy");
    await it.see("Results");
    assert.equal(await it.page.getByText("Move to a delivery").count(), 0);
    await it.open("tokens");
    await it.field("site7").waitFor();
  },
);
