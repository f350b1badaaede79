// A small CMS. It sets a site up, posts orders with a token that can do nothing else, and receives
// them back through a webhook. The site's database marks each order only once the CMS has it.
//
//     npm install && npm run build    # with eclusa on the PATH, for the API's types
//     ECLUSA_TOKEN=… node build/cms.js http://127.0.0.1:7878 mongodb://127.0.0.1:27017 plant

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import createClient, { type Client } from "openapi-fetch";
import { Webhook } from "standardwebhooks";
import type { components, paths } from "./build/api.js";

type Problem = components["schemas"]["Problem"];

interface Order {
  number: number;
  item: string;
}

const [baseUrl, uri, database] = process.argv.slice(2);
const secret = `whsec_${randomBytes(32).toString("base64")}`;
const orders: Order[] = ["valve", "pump", "gauge"].map((item, at) => ({ number: at + 1, item }));

function connect(token: string): Client<paths> {
  return createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });
}

/** The body of an answer, unless it is a problem. */
async function answer<T>(request: Promise<{ data?: T; error?: Problem }>): Promise<T> {
  const { data, error } = await request;
  if (error) throw new Error(`${error.message} [${error.code}] ${error.hint}`);
  return data as T;
}

/** A request can come twice, so orders are kept by its id. A real CMS does that in its database. */
const received = new Map<string, Order>();

/** Gives the status to answer with. */
async function receive(request: IncomingMessage): Promise<number> {
  const headers = request.headers as Record<string, string>;
  try {
    const order = new Webhook(secret).verify(await text(request), headers) as Order;
    received.set(headers["webhook-id"], order);
    return 204;
  } catch {
    return 401;
  }
}

const server = createServer(async (request, response) => {
  response.writeHead(await receive(request)).end(() => {
    if (received.size === orders.length) server.close();
  });
});
await once(server.listen(0, "127.0.0.1"), "listening");

const admin = connect(process.env.ECLUSA_TOKEN ?? "");
const site = {
  connection: "site-db",
  deliveries: { orders: { collection: "orders" } },
  collectors: {
    outgoing: {
      collection: "orders",
      filter: { sent: { $ne: true } },
      sort: { number: 1 },
      post_collect: { $set: { sent: true } },
      host: { mark: "delivered" },
      every: "1s",
      deliver_to: ["cms"],
    },
  },
  webhooks: {
    cms: { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/orders`, secret },
  },
};
await answer(
  admin.POST("/v1/apply", {
    body: { connections: { "site-db": { uri, database } }, applications: { site } },
  }),
);

const name = `line-${Date.now()}`;
const { token } = await answer(
  admin.POST("/v1/tokens", { body: { name, role: "send", scope: ["site/orders"], expires: "1h" } }),
);
const line = connect(token);
for (const order of orders) {
  // One at a time, since their order matters.
  await answer(
    line.POST("/v1/applications/{application}/deliveries/{job}/messages", {
      params: { path: { application: "site", job: "orders" }, query: { wait: true } },
      body: order,
    }),
  );
}

if (server.listening) await once(server, "close");
for (const { number, item } of received.values()) console.log(`received order ${number}: ${item}`);
