// Jobs with a list of transformers, a schema and copies.

import assert from "node:assert/strict";
import { eventually, scenario } from "../plant.js";

const deadband = { plugin: "deadband", settings: { keys: "tag", field: "v", by: 0.5 } };
const plant = {
  collectors: { c: { collection: "in", host: { transformer: [{ jq: "{n}" }] } } },
  deliveries: {
    history: {
      collection: "readings",
      transformer: [{ jq: ".metrics[]" }, deadband],
      host: { schema: { required: ["metrics"] }, copy_to: ["state", "alarms"] },
    },
    state: { collection: "latest", transformer: { jq: ".metrics[]" }, host: { schema: "{}" } },
    alarms: { collection: "high", transformer: deadband, enabled: false },
  },
};

scenario("an edit keeps a job's steps, its schema and its copies", { plant }, async (it) => {
  for (const section of ["collectors", "deliveries"]) {
    for (const [name, keys] of Object.entries(plant[section])) {
      await it.open(`job/plant/${section}/${name}`);
      await it.type({ [section === "collectors" ? "Collection" : "Destination collection"]: name });
      await it.press("Save");
      await eventually(async () =>
        assert.deepEqual(await it.api("GET", `applications/plant/${section}/${name}`), {
          ...keys,
          collection: name,
        }),
      );
    }
  }
  await it.open("job/plant/deliveries/state");
  await it.type({ Transformer: '{"jq": "nonsense"}' });
  await it.press("Save");
  await it.beside("Transformer", "nonsense");
});

scenario("the flows show copies, and a receipt what was held back", { plant }, async (it) => {
  const { ids } = await it.post("deliveries/history", {
    metrics: [1, 1.2, 1.4].map((v) => ({ tag: "a", v })),
  });
  await it.inState("delivered", 2);
  await it.open(`message/${ids[0]}`);
  assert.match(await it.page.locator("main").innerText(), /Held back\s+2/);

  await it.open("overview");
  const fromCallers = it.page.locator(".flows > li", { hasText: "Callers" });
  assert.match(await fromCallers.innerText(), /history.*readings.*state.*latest.*alarms.*high/s);
  assert.equal(await it.page.locator(".flows > li").count(), 2);
  for (const route of ["applications", "history/plant", "plugins", "messages", "doctor"]) {
    await it.open(route);
  }
});
