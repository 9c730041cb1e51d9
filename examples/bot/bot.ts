// A chat bot: each line of stdin is a message, and `yes` or `no` answers an approval.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { EventSourceParserStream } from "eventsource-parser/stream";
import { Webhook } from "standardwebhooks";

type Approval = { id: string; name: string; input: unknown };
type Event = { type: string; payload: { output?: string; error?: string; approvals?: Approval[] } };
const { STEERAGE_URL = "http://127.0.0.1:7433", STEERAGE_TOKEN = "", TOOL_SECRET = "", PORT = "9000" } = process.env;

async function api(path: string, body?: object, more: Record<string, string> = {}): Promise<Response> {
  const request = { method: body ? "POST" : "GET", headers: { authorization: `Bearer ${STEERAGE_TOKEN}`, ...more } };
  for (;;) {
    const response = await fetch(`${STEERAGE_URL}/v1${path}`, { ...request, body: JSON.stringify(body) }).catch(() => null);
    if (response?.ok) return response;
    if (response && response.status !== 503) throw new Error(await response.text());
    await sleep(500); // The server is restarting.
  }
}

async function showEvents(): Promise<void> {
  const cursor = existsSync("cursor") ? readFileSync("cursor", "utf8") : "0"; // On disk, so either side may restart.
  const { body } = await api("/sessions/chat/events", undefined, { accept: "text/event-stream", "last-event-id": cursor });
  for await (const { id, data } of body?.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream()) ?? []) {
    const { type, payload } = JSON.parse(data) as Event;
    if (type === "turn.completed" || type === "turn.failed") console.log(payload.output ?? payload.error);
    for (const { name, input } of payload.approvals ?? []) console.log(`Allow ${name} ${JSON.stringify(input)}? yes/no`);
    if (id) writeFileSync("cursor", id);
  }
}

createServer((request, response) => {
  text(request)
    .then((body) => new Webhook(TOOL_SECRET).verify(body, request.headers as Record<string, string>))
    .then((call) => response.end(JSON.stringify({ output: `Refunded order ${(call as { input: { order: number } }).input.order}.` })))
    .catch(() => response.writeHead(401).end());
}).listen(Number(PORT), "127.0.0.1");

void (async () => {
  for (;;) await showEvents().catch(console.error).then(() => sleep(1000));
})();
for await (const line of createInterface({ input: process.stdin })) {
  const { approvals: [pending] } = (await (await api("/approvals?session=chat")).json()) as { approvals: Approval[] };
  if (pending && ["yes", "no"].includes(line.trim())) await api(`/approvals/${pending.id}`, { allow: line.trim() === "yes" });
  // With an id, a send that is tried again is still one message.
  else if (line.trim()) await api("/sessions/chat/messages", { text: line, id: crypto.randomUUID() });
}
process.exit(0);
