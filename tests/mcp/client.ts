// The official client starts a session through `/mcp`, waits on it, and prints its answer.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CallToolResultSchema } from "@modelcontextprotocol/sdk/types.js";

const client = new Client({ name: "test", version: "0" });
const requestInit = { headers: { Authorization: `Bearer ${process.env.STEERAGE_TOKEN}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(`${process.env.STEERAGE_URL}/mcp`), { requestInit }));

async function call<T>(name: string, input: Record<string, unknown>): Promise<T> {
  const { content, isError } = CallToolResultSchema.parse(await client.callTool({ name, arguments: input }));
  if (isError || content[0]?.type !== "text") throw new Error(JSON.stringify(content));
  return JSON.parse(content[0].text) as T;
}

const { tools } = await client.listTools();
const made = await call<{ sessionId: string; sequence: number }>("session_create", { initialMessage: "hi" });
const { changed } = await call<{ changed: { events: { text: string }[] }[] }>("session_wait", {
  targets: [{ sessionId: made.sessionId, afterSequence: made.sequence }],
  waitFor: "completion",
});
console.log(`${tools.length} tools; ${changed[0]?.events[0]?.text}`);
await client.close();
