// A preview reads what the job would, and puts each mistake beside its field.

import assert from "node:assert/strict";
import { SINCE, readings, scenario } from "../plant.js";

const collector = { collection: "in", filter: SINCE };

scenario(
  "an unsaved collector borrows no checkpoint",
  { plant: { collectors: { new: collector } } },
  async (it) => {
    await it.api("POST", "applications/plant/collectors/new/runs");
    await it.open("job/plant/collectors");
    for (const name of ["", "new", "other"]) {
      await it.type({ Name: name, Collection: "in", Filter: SINCE });
      await it.gone("Its first messages");
      await it.press("Preview");
      await it.see("2024-03-01T08:00:00.000Z");
    }
    await it.inState("pending", 3);
  },
);

scenario(
  "an edited collector is previewed in spite of its checkpoint",
  { plant: { collectors: { c: collector } } },
  async (it) => {
    await it.database.collection("other").insertMany(readings(1));
    await it.api("POST", "applications/plant/collectors/c/runs");
    const checkpoint = await it.api("GET", "applications/plant/collectors/c/checkpoint");
    await it.open("job/plant/collectors/c");
    await it.press("Preview");
    await it.see("would bring no message");
    await it.type({ Collection: "other" });
    await it.press("Preview");
    await it.see("will stop at its next run");
    await it.see('"at": "2024-03-01T08:00:00.000Z"');
    assert.deepEqual(await it.api("GET", "applications/plant/collectors/c/checkpoint"), checkpoint);
  },
);

scenario(
  "a collector's mistakes are beside their fields",
  { plant: { deliveries: { d: { collection: "out" } } } },
  async (it) => {
    await it.open("job/plant/collectors");
    const sound = { Collection: "in", Filter: "", Projection: "", Sort: "", Pipeline: "" };
    const mistakes = [
      ["Collection", { Collection: "absent" }, "collection_not_found"],
      ["Filter", { Filter: "{at: 1}" }, "Not valid JSON"],
      ["Filter", { Filter: '{"n": {"$gtt": 1}}', Projection: '{"n": 1}' }, "$gtt"],
      ["Projection", { Filter: '{"n": 1}', Projection: '{"n": 1, "at": 0}' }, "exclusion"],
      ["Sort", { Sort: '{"n": 7}' }, /query_refused|config_invalid/],
      ["Pipeline", { Pipeline: '[{"$grop": {}}]' }, "$grop"],
      ["Pipeline", { Pipeline: '[{"$group": {"n": {"$sum": 1}}}]' }, "query_refused"],
    ];
    for (const [label, typed, text] of mistakes) {
      await it.type({ ...sound, ...typed });
      await it.press("Preview");
      await it.beside(label, text);
    }
    await it.type(sound);
    await it.field("d").check();
    await it.api("DELETE", "applications/plant/deliveries/d");
    await it.press("Preview");
    await it.see("plant/d", it.page.getByRole("group", { name: "Delivers to" }));
    assert.deepEqual(await it.api("GET", "applications/plant/collectors"), { collectors: {} });
  },
);

scenario(
  "a delivery's mistakes are beside their fields",
  { plant: {}, probes: ["1.0.0"] },
  async (it) => {
    await it.open("job/plant/deliveries");
    await it.type({ "Destination collection": "out" });
    for (const [payload, text] of [
      ["{a: 1}", "Not valid JSON"],
      ["7", "payload_not_object"],
    ]) {
      await it.type({ Payload: payload });
      await it.press("Preview");
      await it.beside("Payload", text);
    }
    await it.choose("Transformer", "probe");
    await it.see("Settings of probe");
    await it.api("DELETE", "plugins/probe@1.0.0");
    await it.press("Preview");
    await it.beside("Transformer", "probe");
    assert.deepEqual(await it.stored("out"), []);
  },
);

scenario(
  "Portuguese has the specification's words, and a library's only as a detail",
  { plant: {} },
  async (it) => {
    const prose = () =>
      it.page.locator("main").evaluate((main) => {
        const copy = main.cloneNode(true);
        copy.querySelectorAll("samp").forEach((own) => own.remove());
        return copy.textContent;
      });
    await it.open("job/plant/collectors");
    await it.press("Português");
    assert.deepEqual(await it.options("Formato do payload"), ["Automático", "Simples", "EJSON"]);
    await it.type({ Coleção: "in", Filtro: "{at: 1}" });
    await it.press("Pré-visualizar");
    await it.beside("Filtro", "key must be a string");
    assert.doesNotMatch(await prose(), /key must be|simple\b|per-document|single/);

    await it.open("connection");
    await it.type({
      "URI de conexão": "mongodb://127.0.0.1:9",
      Database: "d",
      "Timeout (ms)": "200",
    });
    await it.press("Testar");
    await it.see("Nenhum nó respondeu dentro do tempo limite");
    assert.doesNotMatch(await prose(), /refused/);
  },
);

scenario(
  "a hint names fields and their choices",
  { plant: { deliveries: { d: { collection: "out" } } } },
  async (it) => {
    const { ids } = await it.post("deliveries/d", [{ n: 1 }]);
    await it.open(`message/${ids[0]}`);
    await it.see("Set “Mode: Insert a batch” to store each item");
  },
);
