// A Layby receiver for Node, with no dependencies. It replays by version from a JSON Lines file.
//   WEBHOOK_SECRET=whsec_... node receiver.mjs PORT events.jsonl
import { createHmac, timingSafeEqual } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";

const [port, file] = process.argv.slice(2);
const key = Buffer.from(process.env.WEBHOOK_SECRET.replace(/^whsec_/, ""), "base64");

// Yours: the aggregate's events, in order.
async function read({ ref, from_version, through_version }) {
  const events = (await readFile(file, "utf8")).split("\n").filter(Boolean).map((line) => JSON.parse(line));
  return events.filter((e) => e.id === ref.id && e.version >= from_version && e.version <= through_version);
}

// Yours too. Keep `applied` in the same transaction as the effect: two replays may run at once.
const applied = new Map();
async function handle(event) {
  if (event.version <= (applied.get(event.id) ?? -1)) return;
  console.log(`${event.id} v${event.version}: ${event.total.toFixed(2)}`);
  applied.set(event.id, event.version);
}

function signed(headers, body) {
  const { "webhook-id": id, "webhook-timestamp": sent, "webhook-signature": offered = "" } = headers;
  const digest = createHmac("sha256", key).update(`${id}.${sent}.`).update(body).digest("base64");
  const expected = Buffer.from(`v1,${digest}`);
  const matches = (one) => one.length === expected.length && timingSafeEqual(one, expected);
  return Math.abs(Date.now() / 1000 - sent) <= 300 && offered.split(" ").map((s) => Buffer.from(s)).some(matches);
}

async function replay({ timestamp, data }) {
  const until = Date.now() + 0.9 * (Date.parse(data.deadline) - Date.parse(timestamp));
  let answer = { outcome: "failed", reason: `Nothing could be read from version ${data.from_version}` };
  for (const event of await read(data)) {
    if (Date.now() > until) break;
    try {
      await handle(event);
    } catch (error) {
      const [reason, detail] = [String(error).slice(0, 1000), error?.stack?.slice(0, 8000)];
      return { outcome: "failed", version: event.version, reason, detail };
    }
    answer = { outcome: "handled", through_version: event.version }; // Only what was really read.
  }
  return answer;
}

async function respond(request) {
  const chunks = [];
  let size = 0;
  for await (const chunk of request) {
    if ((size += chunk.length) > 1 << 20) return [413, { detail: "Too large" }];
    chunks.push(chunk);
  }
  const body = Buffer.concat(chunks);
  if (!signed(request.headers, body)) return [401, { detail: "Wrong or stale signature" }];
  const message = await new Response(body).json().catch(() => null);
  if (message?.type !== "layby.retry" || !message.data?.ref) return [400, { detail: "Not a Layby callback" }];
  return [200, await replay(message)];
}

createServer(async (request, response) => {
  const [status, answer] = await respond(request).catch((error) => [500, { detail: String(error) }]);
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(answer));
}).listen(port, "127.0.0.1");
