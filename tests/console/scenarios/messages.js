// Finding messages, and acting on all that match.

import assert from "node:assert/strict";
import { SINCE, eventually, scenario } from "../plant.js";

const plant = {
  collectors: { c: { collection: "in", filter: SINCE, deliver_to: "d" } },
  deliveries: {
    d: { collection: "out" },
    state: { collection: "state", mode: "upsert", keys: "_id" },
  },
};
const rows = (page, count) =>
  eventually(async () => assert.equal(await page.locator("tbody tr").count(), count));

scenario("messages are found by text, id, time and collector", { plant }, async (it) => {
  await it.api("POST", "applications/plant/collectors/c/runs");
  const { ids } = await it.post(
    "deliveries/d",
    ...Array.from({ length: 30 }, (_, n) => ({ order: `PO-${n}.` })),
  );
  await it.inState("delivered", 33);
  await it.open("messages");
  await rows(it.page, 25);
  await it.page.getByRole("link", { name: "Older" }).click();
  await rows(it.page, 8);
  const searches = [
    [{ "Text in the payload": "PO-7." }, 1],
    [{ "Text in the payload": "", Until: "2020-01-01T00:00" }, 0],
    [{ Until: "", Since: "2020-01-01T00:00" }, 25],
    [{ "Message id": ` ${ids[3]} ` }, 1],
  ];
  for (const [typed, count] of searches) {
    await it.type(typed);
    await it.press("Search");
    await rows(it.page, count);
  }
  await it.see("PO-3.");
  await it.open("messages");
  await it.choose("Source collector", "plant/c");
  await it.press("Search");
  await rows(it.page, 3);
  await it.open("messages?job=plant/c");
  await rows(it.page, 3);
});

scenario("dead messages are retried and discarded by cause", { plant }, async (it) => {
  await it.database.collection("out").insertMany([{ _id: 1 }, { _id: 2 }]);
  await it.post("deliveries/d", { _id: 1, v: 1 }, { _id: 2, v: 2 }, "text");
  await it.inState("dead", 3);
  await it.open("overview");
  await it.page.getByRole("link", { name: "Dead messages by cause" }).click();
  const cause = (code) => it.page.locator(".notice", { hasText: code });
  await it.see("2 in plant/d", cause("duplicate_key"));
  await it.database.collection("out").deleteMany({});
  await it.press("Retry", cause("duplicate_key"));
  await it.agree("Retry 2 message(s)?", "Retry");
  await it.inState("delivered", 2);
  assert.deepEqual(await it.stored("out"), [
    { _id: 1, v: 1 },
    { _id: 2, v: 2 },
  ]);
  await it.press("Discard all that match");
  await it.agree("Discard 1 message(s)", "Discard");
  await it.inState("dead", 0);
  await it.inState("delivered", 2);
});

scenario("a retry writes over a later message only if that is asked for", { plant }, async (it) => {
  await it.database.createCollection("state", { validator: { v: { $ne: "old" } } });
  const { ids } = await it.post(
    "deliveries/state",
    { _id: 1, v: "old" },
    { _id: 2, v: "old" },
    { _id: 1, v: "new" },
  );
  await it.inState("dead", 2);
  await it.database.command({ collMod: "state", validator: {} });
  await it.open(`message/${ids[0]}`);
  await it.press("Retry");
  await it.agree("Written only where no newer one has written", "Cancel");
  await it.open(`message/${ids[1]}`);
  await it.press("Retry");
  await it.inState("delivered", 2);
  assert.deepEqual(await it.stored("state"), [
    { _id: 1, v: "new" },
    { _id: 2, v: "old" },
  ]);
  await it.open(`message/${ids[0]}`);
  await it.press("Retry");
  await it.field("Write over what came later").check();
  await it.agree("Retry 1 message(s)?", "Retry");
  await it.inState("delivered", 3);
  assert.deepEqual((await it.stored("state"))[0], { _id: 1, v: "old" });
});

scenario("all that match are replayed, and no others", { plant }, async (it) => {
  await it.post("deliveries/state", { _id: 1, v: "wanted" }, { _id: 2, v: "other" });
  await it.inState("delivered", 2);
  await it.database.collection("state").deleteMany({});
  await it.open("messages?job=plant/state&text=wanted");
  await it.press("Replay all that match");
  await it.agree("Replay 1 message(s) of plant/state?", "Replay");
  await it.inState("delivered", 2);
  assert.deepEqual(await it.stored("state"), [{ _id: 1, v: "wanted" }]);
});

scenario("a pending message is failed, then discarded", { plant }, async (it) => {
  await it.api("POST", "applications/plant/deliveries/d/pause");
  await it.open(`message/${(await it.post("deliveries/d", {})).ids[0]}`);
  await it.press("Mark as failed");
  await it.agree("Those behind it then go on", "Mark as failed");
  await it.inState("dead", 1);
  await it.see("message_failed");
  await it.press("Discard");
  await it.agree("Discard 1 message(s)", "Discard");
  await it.see("No messages");
  await it.inState("dead", 0);
});
