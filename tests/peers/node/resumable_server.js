// A TypeScript SDK server with the SDK's sample event store, which closes its streams. It runs until its input closes.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { InMemoryEventStore } from "@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const text = (value) => ({ content: [{ type: "text", text: String(value) }] });
const sessions = new Map();
let runs = 0;
let added = 0;

async function openSession() {
  const server = new McpServer({ name: "resumable", version: "1" });
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
    eventStore: new InMemoryEventStore(),
    retryInterval: 20,
  });
  server.registerTool("poll", {}, async (call) => {
    runs++;
    for (const progress of [1, 2, 3]) {
      call.closeSSEStream();
      const params = { progressToken: call._meta.progressToken, progress };
      await call.sendNotification({ method: "notifications/progress", params });
      await sleep(80);
    }
    return text(runs);
  });
  server.registerTool("add_tool", {}, () => {
    const name = `added${++added}`;
    server.registerTool(name, {}, () => text(name));
    return text(name);
  });
  server.registerTool("close_notifications", {}, (call) => {
    call.closeStandaloneSSEStream();
    return text("closed");
  });
  await server.connect(transport);
  return transport;
}

const http = createServer(async (request, response) => {
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await openSession());
  await transport.handleRequest(request, response);
}).listen(0, "127.0.0.1");
await once(http, "listening");
console.log(JSON.stringify({ endpoint: `http://127.0.0.1:${http.address().port}/mcp` }));
process.stdin.resume().on("end", () => process.exit());
