// Running and mending jobs, without a shell.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { SINCE, eventually, readings, scenario } from "../plant.js";

const plant = {
  collectors: { c: { collection: "in", filter: SINCE, projection: { _id: 0 }, deliver_to: "d" } },
  deliveries: { d: { collection: "out" } },
};
const numbers = (it, wanted) =>
  eventually(async () =>
    assert.deepEqual((await it.stored("out")).map(({ n }) => n).toSorted(), wanted),
  );

scenario("a collector is run, and its checkpoint reset", { plant }, async (it) => {
  await it.open("job/plant/collectors/c");
  await it.press("Run now");
  await it.see("handed over 3 message(s)");
  await it.press("Reset");
  await it.type({ "Start after": "2024-03-01T08:00:01Z" });
  await it.agree("is collected again", "Reset");
  await it.press("Run now");
  await numbers(it, [0, 1, 2, 2]);
});

scenario("a mismatch carries the button that keeps the checkpoint", { plant }, async (it) => {
  await it.api("POST", "applications/plant/collectors/c/runs");
  await it.database.collection("renamed").insertMany(readings(4));
  await it.open("job/plant/collectors/c");
  await it.type({ Collection: "renamed" });
  await it.press("Save");
  await it.agree("will stop at its next run", "Save");
  await it.see("c was saved");
  await it.send("POST", "applications/plant/collectors/c/runs");
  await it.open("overview");
  await it.see("checkpoint_mismatch");
  assert.doesNotMatch(await it.page.locator("main").innerText(), /eclusa |\/v1\//);
  await it.press("Keep the checkpoint");
  await it.agree("If the data is not the same", "Keep");
  await it.api("POST", "applications/plant/collectors/c/runs");
  await numbers(it, [0, 1, 2, 3]);
});

scenario(
  "an application is paused and resumed, and its picture shows that",
  { plant },
  async (it) => {
    await it.open("overview");
    const picture = it.page.getByRole("list", { name: "How messages flow in plant" });
    const says = (pattern) =>
      eventually(async () => assert.match(await picture.innerText(), pattern));
    await it.press("Pause");
    await says(/^in\s+c paused\s+d paused\s+out$/);
    await it.post("deliveries/d", { n: 7 });
    await it.inState("pending", 1);
    await it.press("Resume");
    await numbers(it, [7]);
    await says(/d working/);
  },
);

const fussy = { collection: "in", plugin: "probe" };

scenario(
  "what was set aside is shown, and collected again",
  { plant: { collectors: { c: { ...fussy, sets_aside_in: "1.0.0" } } }, probes: ["1.0.0"] },
  async (it) => {
    await it.open("job/plant/collectors/c");
    await it.press("Run now");
    await it.see("Set aside: 3");
    await it.see('{"_id":2}');
    await it.api("PUT", "applications/plant/collectors/c", fussy);
    await it.press("Collect them again");
    await it.see("wanted again");
    await it.press("Run now");
    await it.gone("Set aside: 3");
    await it.inState("pending", 3);
  },
);

const mirror = {
  collectors: {
    c: {
      collection: "in",
      operation: "watch",
      copy_existing: true,
      format: "ejson",
      every: "200ms",
      deliver_to: "d",
    },
  },
  deliveries: { d: { collection: "out", mode: "mirror", host: { allow_delete: true } } },
};

scenario("a mirror is verified and repaired", { plant: mirror }, async (it) => {
  await numbers(it, [0, 1, 2]);
  await it.database.collection("out").updateOne({ _id: 1 }, { $set: { n: 9 } });
  await it.open("mirrors");
  await it.see("never been verified");
  await it.press("Verify");
  await it.see("differed");
  await it.see('{"_id":1}');
  await it.press("Repair");
  await it.agree("are written again", "Repair");
  await it.see(/^repaired$/);
  assert.deepEqual(await it.stored("out"), await it.stored("in"));
});

scenario("a webhook is added, previewed and sent to", { plant: {} }, async (it) => {
  const arrivals = [];
  const receiver = createServer(async (request, reply) => {
    arrivals.push([request.headers.authorization, await json(request)]);
    reply.end();
  }).unref();
  await once(receiver.listen(0, "127.0.0.1"), "listening");
  await it.open("job/plant/webhooks");
  await it.type({
    Name: "erp",
    URL: `http://127.0.0.1:${receiver.address().port}/orders`,
    "Signing secret": "YSBzZWNyZXQgdGhhdCBvbmx5IHRlc3RzIGtub3c=",
    "Secret headers": '{"Authorization": "Bearer hidden"}',
  });
  await it.press("Save");
  await it.see("plant/erp");
  await it.type({ Payload: '{"order": 1}' });
  await it.press("Preview");
  await it.see("What would be sent");
  assert.doesNotMatch(await it.field("Secret headers").inputValue(), /hidden/);
  await it.press("Send it for real");
  await it.see("At the destination");
  assert.deepEqual(arrivals, [["Bearer hidden", { order: 1 }]]);
  receiver.closeAllConnections();
});
