// A property: to open any form, touch every control back to its value and save changes nothing.

import assert from "node:assert/strict";
import { SINCE, scenario } from "../plant.js";

const SEEDS = [1, 2, 3];

/** Every key that can be spelt in several ways is. They are JSON text, which keeps order and digits. */
function configuration(seed, { uri, database }) {
  let state = seed;
  const pick = (...ways) => ways[(state = (state * 48_271) % 2_147_483_647) % ways.length];
  const table = (keys) => {
    const given = Object.entries(keys).filter(([, value]) => value !== null);
    return `{${given.map(([key, value]) => `"${key}": ${value}`).join(", ")}}`;
  };
  const text = JSON.stringify;
  const flag = () => pick(null, "true", '"true"', "false", "null");
  const transformer = () =>
    pick(
      null,
      '"probe"',
      '{"plugin": "probe"}',
      '{"jq": ".[]"}',
      '[{"jq": "{\\"7\\": .a}"}, "probe"]',
      '{"settings": {"9": 1.0, "1": []}, "plugin": "probe"}',
    );
  const connection = table({
    database: text(database),
    uri: text(uri),
    service: pick(null, '"Self_Hosted"', '"self-hosted"'),
    timeout_ms: pick(null, "10000", '"2500"', '""'),
    retry_writes: flag(),
    tls: pick(null, "false"),
    replica_set: pick(null, '"rs0"'),
  });
  const collector = table({
    limit: pick(null, "1000", '"50"'),
    collection: '"in"',
    plugin: pick(null, '"mongodb"'),
    filter: pick(text(SINCE), text(`${SINCE}\r\n`), '{"n": {"$lt": 9007199254740993}, "7": 1.0}'),
    sort: pick(null, '{"at": 1, "2": -1}'),
    format: pick(null, '"EJSON"', '"simple"'),
    result: pick(null, '"Per_Document"'),
    deliver_to: pick(null, '"7"', '"w, plant/7"', '["w", "7"]'),
    parameters: pick(null, '["a", "b"]', '"a,b"'),
    cron: '"0 0 1 1 *"',
    enabled: flag(),
    host: pick(null, "{}", '{"read_concern": "LOCAL", "shard_key": ["_id"]}'),
  });
  const delivery = table({
    keys: pick('"a,b"', '["a", "b"]'),
    mode: pick('"Upsert"', '"update"'),
    collection: '"out"',
    template: pick(null, '{"b": 1e3, "a": "{{payload.a}}", "0": 0}'),
    transformer: transformer(),
    host: pick(
      null,
      '{"allow_delete": false}',
      '{"lookup": "in"}',
      '{"copy_to": "w", "schema": {"maximum": 1.0}}',
    ),
  });
  const webhook = table({
    url: '"http://127.0.0.1:9/hook"',
    secret: '"YSBzZWNyZXQgdGhhdCBvbmx5IHRlc3RzIGtub3c="',
    batch: pick(null, "true", "20"),
    headers: pick(null, '{"X-Site": "7"}'),
    secret_headers: pick(null, '{"Authorization": "Bearer x"}'),
    transformer: transformer(),
  });
  const application = table({
    connection: '"db"',
    variables: pick('{"a": 1, "b": 2}', '{"b": 0.10, "1": "x", "a": "y"}'),
    read: pick(null, '["in"]', '"in, out"'),
    limits: pick(null, '{"cursors": 4, "memory": "128MiB"}'),
    collectors: table({
      c: collector,
      p: '{"collection": "in", "plugin": "probe", "z": 1.0, "3": {}}',
    }),
    deliveries: `{"7": ${delivery}}`,
    webhooks: table({ w: webhook }),
  });
  return `{"connections": {"db": ${connection}}, "applications": {"plant": ${application}}}`;
}

/** Runs in the page. Each control is looked up again, since another's change may have redrawn it. */
async function touchAll() {
  const controls = () => [
    ...document.querySelector("form.stack").querySelectorAll("input, select, textarea"),
  ];
  const set = async (at, property, value) => {
    Object.assign(controls()[at], { [property]: value }).dispatchEvent(new Event("input"));
    await new Promise((resolve) => setTimeout(resolve));
  };
  for (let at = 0; at < controls().length; at += 1) {
    const { type, value, checked, options } = controls()[at];
    const others = options ? [...options].map((own) => own.value) : ["", `${value}{x`];
    for (const other of type === "checkbox" ? [!checked, checked] : [...others, value]) {
      await set(at, type === "checkbox" ? "checked" : "value", other);
    }
  }
  return controls().length;
}

for (const seed of SEEDS) {
  scenario(
    `touching every control changes nothing, with seed ${seed}`,
    { probes: ["1.0.0", "1.1.0"] },
    async (it) => {
      await it.api("POST", "apply", configuration(seed, it.connection));
      const record = () =>
        Promise.all(["export", "audit"].map(async (own) => (await it.send("GET", own)).text()));
      const jobs = ["collectors/c", "collectors/p", "deliveries/7", "webhooks/w"];
      const [exported, audit] = await record();
      for (const route of [
        "connection/db",
        ...jobs.map((own) => `job/plant/${own}`),
        "application/plant",
      ]) {
        await it.open(route);
        assert((await it.page.evaluate(touchAll)) > 8, route);
        assert.equal(await it.page.getByText("unsaved changes").count(), 0, route);
        await it.press("Save");
        await it.see("was saved");
        assert.equal((await record())[0], exported, route);
      }
      const ofJobs = (text) => JSON.parse(text).entries.filter((own) => own.subject !== "plant");
      assert.deepEqual(ofJobs((await record())[1]), ofJobs(audit));
    },
  );
}
