// The official client starts the server of an MCP config, makes 50 calls at once, and prints how many ran.
import { readFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport, type StdioServerParameters } from "@modelcontextprotocol/sdk/client/stdio.js";

const config = JSON.parse(readFileSync(process.argv[2] ?? "", "utf8")) as { mcpServers: { host: StdioServerParameters } };
const client = new Client({ name: "test", version: "0" });
await client.connect(new StdioClientTransport(config.mcpServers.host));

const { tools } = await client.listTools();
const name = tools[0]?.name ?? "";
const results = await Promise.all(Array.from({ length: 50 }, (_, n) => client.callTool({ name, arguments: { n } })));
console.log(`${name} ran ${results.filter((result) => !result.isError).length} times`);
await client.close();
