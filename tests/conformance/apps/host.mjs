// A host in the browser: it calls a tool through the gateway, and shows its view behind the official bridge.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { AppBridge, getToolUiResourceUri, PostMessageTransport, RESOURCE_MIME_TYPE } from "@modelcontextprotocol/ext-apps/app-bridge";

const info = { name: "host", version: "1" };

window.showApp = async ({ url, key, mode, name }) => {
  const capabilities = { extensions: { "io.modelcontextprotocol/ui": { mimeTypes: [RESOURCE_MIME_TYPE] } } };
  const client = new Client(info, { capabilities, versionNegotiation: { mode }, enforceStrictCapabilities: true });
  const requestInit = { headers: { authorization: `Bearer ${key}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

  const uri = getToolUiResourceUri((await client.listTools()).tools.find((tool) => tool.name === name));
  const [{ text }] = (await client.readResource({ uri })).contents;
  const result = await client.callTool({ name, arguments: {} });

  const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), { sandbox: "allow-scripts" }));
  const bridge = new AppBridge(client, info, { serverTools: {}, serverResources: {} });
  bridge.oninitialized = () => bridge.sendToolInput({ arguments: {} }).then(() => bridge.sendToolResult(result));
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  frame.srcdoc = text;
  return { uri, revision: client.getNegotiatedProtocolVersion(), instructions: client.getInstructions() };
};
