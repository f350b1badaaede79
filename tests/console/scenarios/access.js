// Tokens, what each role is shown, and the record of changes.

import assert from "node:assert/strict";
import { eventually, scenario } from "../plant.js";

const plant = { collectors: { c: { collection: "in" } }, deliveries: { d: { collection: "out" } } };
const menu = (page) => page.locator("nav a").allInnerTexts();
const buttons = (page) => page.locator("main button").allInnerTexts();

scenario("a token is made, used and revoked, and the audit has that", { plant }, async (it) => {
  await it.open("tokens");
  await it.type({ Name: "line-1", "Expires after": "soon" });
  await it.choose("Role", "A program that sends");
  await it.field("plant/d").check();
  await it.press("Create");
  await it.beside("Expires after", "soon");
  await it.type({ "Expires after": "90d" });
  await it.press("Create");
  const headers = {
    Authorization: `Bearer ${await it.page.locator("pre").innerText()}`,
    "Content-Type": "application/json",
  };
  const route = `${it.origin}/v1/applications/plant/deliveries/d/messages?wait=true`;
  const post = async () => (await fetch(route, { method: "POST", headers, body: "{}" })).status;
  assert.equal(await post(), 200);
  await it.press("Revoke");
  await it.agree("Revoke line-1?", "Revoke");
  await it.see("only the service's own");
  await it.page.waitForTimeout(1000);
  assert.equal(await post(), 401);
  assert.equal((await it.stored("out")).length, 1);

  await it.open("audit");
  await it.type({ Subject: "line-1" });
  await it.press("Search");
  await it.page.locator("td", { hasText: "connection.add" }).waitFor({ state: "hidden" });
  await eventually(async () =>
    assert.match(await it.page.locator("tbody").innerText(), /token\.revoke[\s\S]*token\.create/),
  );
});

scenario("screens follow the role and the scope", { plant }, async (it) => {
  const tokenOf = async (role, scope) =>
    (await it.api("POST", "tokens", { name: role, role, scope })).token;
  const refused = [];
  it.page.on("response", (own) => own.status() === 403 && refused.push(own.url()));
  const visitAll = async (token) => {
    await it.open("overview", token);
    for (const name of await menu(it.page)) {
      await it.page.locator("nav").getByRole("link", { name }).click();
      await it.page.getByRole("heading", { level: 1, name }).waitFor();
    }
    await it.open("job/plant/collectors/c", token);
  };
  await visitAll(await tokenOf("view"));
  assert.deepEqual(await menu(it.page), [
    "Overview",
    "Connections",
    "Applications",
    "Mirrors",
    "Plugins",
    "Doctor",
  ]);
  assert.deepEqual(await buttons(it.page), []);
  assert(!(await it.field("Collection").isEditable()));

  await visitAll(await tokenOf("operate", ["plant/c"]));
  assert.deepEqual(
    (await menu(it.page)).filter((name) => /Messages|Tokens|Audit/.test(name)),
    ["Messages", "Audit"],
  );
  assert.deepEqual(await buttons(it.page), ["Run now", "Pause", "Reset"]);
  await it.press("Pause");
  await it.see("plant/c was paused");
  assert.equal((await it.api("GET", "applications/plant/collectors/c")).enabled, false);
  assert.deepEqual(refused, []);

  await it.press("Sign out");
  await it.signIn(await tokenOf("send"));
  await it.beside("Token", "is for a program");
});

const erp = { url: "http://127.0.0.1:9/orders", enabled: false };
const site = { ...plant, webhooks: { erp } };

scenario("a tenant edits its jobs, but no address", { plant: site }, async (it) => {
  const asked = { name: "cms", role: "configure", scope: ["plant"] };
  const { token } = await it.api("POST", "tokens", asked);
  const refused = [];
  it.page.on("response", (own) => own.status() === 403 && refused.push(own.url()));
  await it.open("applications", token);
  await it.see("Add a delivery");
  assert.equal(await it.page.getByRole("link", { name: "Add a webhook" }).count(), 0);
  await it.open("application/plant", token);
  assert(!(await it.field("Keep Alive").isEditable()));

  await it.open("job/plant/webhooks/erp", token);
  assert(!(await it.field("URL").isEditable()));
  assert(!(await buttons(it.page)).includes("Rename"));
  await it.type({ "Expects a message every": "10m" });
  await it.press("Save");
  await it.see("erp was saved");
  assert.deepEqual(await it.api("GET", "applications/plant/webhooks/erp"), {
    ...erp,
    host: { expect_every: "10m" },
  });
  assert.deepEqual(refused, []);
});

scenario("an admin points a webhook at an API", { plant: site }, async (it) => {
  await it.open("job/plant/webhooks/erp");
  await it.choose("Method", "PUT");
  await it.field("d").check();
  await it.type({
    "Final statuses": "400",
    "OAuth2 token URL": "http://127.0.0.1:9/token",
    "OAuth2 client id": "plant",
    "OAuth2 client secret": "a secret",
  });
  await it.press("Save");
  await it.see("erp was saved");
  const { method, reply_to, oauth2 } = await it.api("GET", "applications/plant/webhooks/erp");
  assert.deepEqual(
    [method, reply_to, oauth2],
    ["PUT", ["d"], { token_url: "http://127.0.0.1:9/token", client_id: "plant" }],
  );
});

scenario("an admin chooses whom an application notifies", { plant: site }, async (it) => {
  await it.open("application/plant");
  await it.field("erp").check();
  await it.press("Save");
  await it.see("plant was saved");
  assert.deepEqual((await it.api("GET", "applications/plant")).notify, ["erp"]);
});

scenario("no other site can act, and the page loads nothing from one", { plant }, async (it) => {
  const policy = (await it.page.goto(it.origin)).headers()["content-security-policy"];
  assert(policy.includes("default-src 'none'") && !policy.includes("unsafe"));
  await it.open("overview");
  assert.deepEqual(await it.page.context().cookies(), []);
  for (const method of ["DELETE", "OPTIONS"]) {
    const answer = await fetch(`${it.origin}/v1/applications/plant`, {
      method,
      headers: { Origin: "http://other.test" },
    });
    assert.deepEqual(
      [answer.status, answer.headers.get("Access-Control-Allow-Origin")],
      [401, null],
    );
  }
});
