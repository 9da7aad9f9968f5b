// Uses a gateway through the TypeScript clients, 1.x and 2.x, over each transport. Arguments: URL KEY SERVER...
import * as v2 from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, key, ...servers] = process.argv.slice(2);
const info = { name: "peer", version: "1" };
const open = (Transport, path) =>
  new Transport(new URL(path, url), { requestInit: { headers: { Authorization: `Bearer ${key}` } } });

async function useGateway(client, transport) {
  await client.connect(transport);
  // Progress is read off the transport: the clients drop any that arrives in one read with its result.
  let progress;
  const deliver = transport.onmessage;
  transport.onmessage = (message, extra) => {
    if (message.method === "notifications/progress") progress.push(message.params.progress);
    deliver(message, extra);
  };
  const call = (name, args, options) =>
    client instanceof Client
      ? client.callTool({ name, arguments: args }, undefined, options)
      : client.callTool({ name, arguments: args }, options);

  const report = { version: transport.protocolVersion ?? transport._protocolVersion, servers: {} };
  report.tools = (await client.listTools()).tools.map((tool) => tool.name);
  for (const server of servers) {
    progress = [];
    const added = await call(`${server}.add`, { a: 2, b: 3 });
    await call(`${server}.count`, { to: 2 }, { onprogress() {} });
    const failed = await call(`${server}.fail`, {});
    report.servers[server] = { sum: added.structuredContent.result, progress, failed: failed.isError };
  }
  report.unknown_tool = await call("no.such_tool", {}).catch((refusal) => refusal.code);
  await client.close();
  return report;
}

const negotiating = new v2.Client(info, { versionNegotiation: { mode: "auto" } });
console.log(
  JSON.stringify({
    streamable: await useGateway(new Client(info), open(StreamableHTTPClientTransport, "/mcp")),
    sse: await useGateway(new Client(info), open(SSEClientTransport, "/mcp/sse")),
    v2: await useGateway(new v2.Client(info), open(v2.StreamableHTTPClientTransport, "/mcp")),
    modern: await useGateway(negotiating, open(v2.StreamableHTTPClientTransport, "/mcp")),
  }),
);
