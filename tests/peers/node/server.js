// Serves the same tools in every way the TypeScript SDK 1.x can, until its input closes.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const text = (value) => ({ content: [{ type: "text", text: String(value) }] });

async function serveOn(transport) {
  const server = new McpServer({ name: "peer", version: "1" });
  server.registerTool(
    "add",
    { inputSchema: { a: z.number(), b: z.number() }, outputSchema: { result: z.number() } },
    ({ a, b }) => ({ ...text(a + b), structuredContent: { result: a + b } }),
  );
  server.registerTool("count", { inputSchema: { to: z.number() } }, async ({ to }, call) => {
    const progressToken = call._meta?.progressToken;
    for (let progress = 1; progressToken !== undefined && progress <= to; progress++) {
      await call.sendNotification({ method: "notifications/progress", params: { progressToken, progress } });
    }
    return text("counted");
  });
  server.registerTool("fail", {}, () => {
    throw new Error("as promised");
  });
  await server.connect(transport);
  return transport;
}

const sessions = new Map();

async function route(request, response) {
  const url = new URL(request.url, "http://127.0.0.1");
  if (url.pathname === "/sse") {
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(transport.sessionId, transport);
    return serveOn(transport);
  }
  if (url.pathname === "/messages") {
    return sessions.get(url.searchParams.get("sessionId")).handlePostMessage(request, response);
  }
  const options =
    url.pathname === "/json"
      ? { enableJsonResponse: true }
      : { sessionIdGenerator: randomUUID, onsessioninitialized: (id) => sessions.set(id, transport) };
  const transport =
    sessions.get(request.headers["mcp-session-id"]) ??
    (await serveOn(new StreamableHTTPServerTransport(options)));
  return transport.handleRequest(request, response);
}

const http = createServer(route).listen(0, "127.0.0.1");
await once(http, "listening");
const entry = (path, transport) => ({ endpoint: `http://127.0.0.1:${http.address().port}${path}`, transport });
console.log(
  JSON.stringify({
    events: entry("/mcp", "streamable_http"),
    json: entry("/json", "streamable_http"),
    sse: entry("/sse", "sse"),
  }),
);
process.stdin.resume().on("end", () => process.exit());
