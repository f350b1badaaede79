// Changing a running application, and undoing that.

import assert from "node:assert/strict";
import { eventually, scenario } from "../plant.js";

const plant = {
  deliveries: { d: { collection: "out" }, spare: { collection: "spare", enabled: false } },
};

scenario(
  "a change is rolled back, a job is renamed, and stranded messages move",
  { plant },
  async (it) => {
    const save = (keys) =>
      it.api("PUT", "applications/plant/deliveries/d", { collection: "out", ...keys });
    const revision = (number) => it.page.locator("section", { hasText: `Revision ${number}` });
    const [id] = (await it.post("deliveries/d", { _id: 1 })).ids;
    await it.inState("delivered", 1);
    await it.open(`message/${id}`);
    assert.match(await it.page.locator("main").innerText(), /Revision\s+1/);

    await save({ collection: "wrong" });
    await it.open("applications");
    await it.page.getByRole("link", { name: "History" }).click();
    await revision(2).getByText("Show").click();
    await it.see('"collection": "wrong"', revision(2));
    await it.press("Roll back to this", revision(1));
    await it.see("Changes the delivery plant/d: collection", it.dialog);
    await save({ collection: "worse" });
    await it.press("Roll back", it.dialog);
    await it.see("revision_mismatch", it.dialog);
    await it.press("Cancel", it.dialog);
    await it.press("Roll back to this", revision(1));
    await it.agree("Roll plant back to revision 1?", "Roll back");
    await it.see("a rollback to 1", revision(4));
    assert.deepEqual(await it.api("GET", "applications/plant/deliveries/d"), { collection: "out" });

    await save({ mode: "upsert", keys: "absent" });
    await it.post("deliveries/d", ...Array.from({ length: 40 }, (_, n) => ({ _id: n + 2 })));
    await it.open("overview");
    const hold = it.page.locator(".notice", { hasText: "settings_reject" });
    await hold.getByRole("button", { name: "Resume" }).waitFor();
    await it.press("Roll back", hold);
    await it.agree("Roll plant back to revision 4?", "Roll back");
    await it.inState("delivered", 41);

    await it.open("job/plant/deliveries/d");
    await it.press("Rename");
    await it.type({ "New name": "state" });
    await it.agree("Rename d?", "Rename");
    await it.page.getByRole("heading", { level: 1, name: "plant/state" }).waitFor();
    await it.open("application/plant");
    await it.press("Rename");
    await it.type({ "New name": "north" });
    await it.agree("Rename plant?", "Rename");
    await it.see("plant was renamed to north");
    await it.open("history/north");
    await it.see("Renames the delivery");

    await it.api("POST", "applications/north/deliveries/spare/messages", { _id: 0 });
    await it.open("job/north/deliveries/spare");
    await it.press("Delete");
    await it.agree("Delete spare?", "Delete");
    await it.press("Move to a delivery");
    await it.choose("Delivery", "north/state");
    await it.agree("Move the messages of north/spare?", "Move");
    await eventually(async () => assert.equal((await it.stored("out")).length, 42));
  },
);
