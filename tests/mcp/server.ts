// One tool on the official SDK, for `benches/harnesses.rs`. It keeps one MCP session and answers in JSON, which is
// the SDK's cheapest way. It prints its URL.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const mcp = new McpServer({ name: "peer", version: "0" });
mcp.registerTool("answer", {}, () => ({ content: [{ type: "text", text: "done" }] }));
const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, enableJsonResponse: true });
await mcp.connect(transport);

const http = createServer((request, response) => void transport.handleRequest(request, response));
http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${(http.address() as AddressInfo).port}/mcp`));
