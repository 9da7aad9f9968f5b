// A counter with a view, over stdio. Its argument is its name. Only a host of MCP Apps is offered the counter.
import { readFileSync } from "node:fs";
import { getUiCapability, registerAppResource, registerAppTool, RESOURCE_MIME_TYPE } from "@modelcontextprotocol/ext-apps/server";
import { McpServer } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";

const name = process.argv[2];
const resourceUri = "ui://counter/view.html";
const script = readFileSync(new URL("view.js", import.meta.url), "utf8").replaceAll("</script", "<\\/script");
const html = `<!doctype html><meta charset="utf-8"><h1>${name}</h1><output></output>
<button>add</button><button>reset</button><script type="module">${script}</script>`;

let count = 0;
const state = () => ({ content: [{ type: "text", text: `${name} is at ${count}` }] });

const server = new McpServer({ name, version: "1" }, { instructions: `Show ${name} before you change it.` });
registerAppResource(server, "view", resourceUri, {}, () => ({
  contents: [{ uri: resourceUri, mimeType: RESOURCE_MIME_TYPE, text: html }],
}));
const reset = server.registerTool("reset", {}, () => ((count = 0), state()));
reset.disable();

server.server.oninitialized = () => {
  if (!getUiCapability(server.server.getClientCapabilities())?.mimeTypes?.includes(RESOURCE_MIME_TYPE)) return;
  registerAppTool(server, "show", { _meta: { ui: { resourceUri } } }, state);
  registerAppTool(server, "add", { _meta: { ui: { visibility: ["app"] } } }, () => {
    if (count++ === 0) reset.enable(); // for this session alone
    return state();
  });
};
await server.connect(new StdioServerTransport());
