// Makes one call with progress through each TypeScript client, 1.x and 2.x. Arguments: URL KEY TOOL
import * as v2 from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, key, name] = process.argv.slice(2);

async function call(Kind, Transport, ...schema) {
  const client = new Kind({ name: "peer", version: "1" });
  await client.connect(new Transport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${key}` } } }));
  const result = await client.callTool({ name, arguments: { text: "whole" } }, ...schema, { onprogress() {} });
  await client.close();
  return result.content[0].text;
}

const calls = [call(Client, StreamableHTTPClientTransport, undefined), call(v2.Client, v2.StreamableHTTPClientTransport)];
console.log(JSON.stringify(await Promise.all(calls)));
