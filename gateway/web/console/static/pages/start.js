// From an empty gateway to a connected client.

import * as api from "../api.js";
import { explainFailure } from "../connection-test.js";
import { checkControl, field, labelled } from "../controls.js";
import { fill, h } from "../dom.js";
import { nameField, shortForm } from "../editor.js";
import { count } from "../format.js";
import { keepAcrossReload, takeKept } from "../handover.js";
import { same } from "../json.js";
import { newKey } from "../snippets.js";
import { badge, button, heading, link, notice } from "../widgets.js";

export default async function start(page) {
  const [schema, servers, groups, keys] = await Promise.all([api.schemaOf("servers"), api.upstreams(), api.items("/key-groups"), api.items("/access-keys"), api.refreshSession()]);
  const steps = ["Add a server", "Make a key", "Connect a client"].map((title) => {
    const [summary, body] = [h("span.muted"), h("div.stack")];
    return { summary, body, node: h("li.card", h("div.row", h("h2", title), summary), body) };
  });

  function open(index, summaryOfLast, ...content) {
    steps.forEach(({ node }, i) => (node.ariaCurrent = i === index ? "step" : null));
    if (index) {
      steps[index - 1].node.classList.add("done");
      fill(steps[index - 1].body);
      fill(steps[index - 1].summary, summaryOfLast);
    }
    fill(steps[index].body, content).querySelector("input, button")?.focus();
  }

  function askForServer() {
    const [endpoint, authorization] = ["endpoint", "auth_header"].map((name) => field(schema.properties[name], schema, undefined, name));
    const name = nameField("The prefix of its tools, such as github.");
    name.input.autofocus = true;
    const [verdict, anyway] = [h("div.messages"), h("div.messages")];
    const add = async (server, tools) => {
      await api.post("/mcp-servers", server);
      askForKey([server.name], [server.name, tools && `, with ${count(tools.length, "tool")}`]);
    };
    const node = shortForm({ name, endpoint, auth_header: authorization }, async (values) => {
      const server = { ...values, transport: /\/sse\/?(\?|$)/.test(values.endpoint) ? "sse" : "streamable_http" };
      fill(verdict);
      // Without its name, so that nothing stored under that name is used.
      const probe = await api.post("/test-connection", { ...server, name: undefined });
      if (probe.ok) return add(server, probe.tools);
      // A button of its own: Enter only ever tests, however often it is pressed.
      fill(verdict, explainFailure(probe));
      fill(anyway, button("Add it anyway", () => add(server)));
    }, verdict, h("div.row", h("button.primary", "Test and add"), anyway,
      h("p.muted", "Or ", link("#/new/server", "set every field"), ", or ", link("#/new/api", "start from an OpenAPI document"), ".")));
    node.addEventListener("input", () => [verdict, anyway].forEach((part) => fill(part)));
    open(0, null, node);
  }

  function askForKey(serverNames, summary) {
    const allowed = serverNames.map((name) => `${name}.*`);
    const suggested = groups.find((group) => isAlike(group, allowed, "portable"))?.name ?? unused("default", groups);
    const groupName = nameField(`It will allow every tool of ${serverNames.join(", ")}. You can narrow that later.`, suggested, "Key group");
    const portable = labelled(checkControl(true), { label: "Use portable tool names", hint: "server__tool in place of server.tool, since many model APIs refuse dots.", wide: true });
    open(1, summary, shortForm({ name: nameField("Who or what will use it.", unused("my-client", keys), "Key name"), group: groupName, portable }, async (values) => {
      showKey(summary, ...await createKey(values.name, values.group, allowed, values.portable ? "portable" : "dotted"));
    }, h("div", h("button.primary", "Create group and key"))));
  }

  function showKey(summary, key, group) {
    const progress = h("div", notice("info", "Waiting for this key's first tool call…"));
    keepAcrossReload([summary, key, group], page.signal);
    open(2, `${key.name}, in the group ${group.name}`, newKey(key, group), progress,
      h("div.row", h("a.button.primary", { href: api.withQuery("#/playground", { key: key.name }), target: "_blank" }, "Try it in the playground"), h("a.button", { href: "#/overview" }, "Go to the overview")));
    // `since`, as an earlier key may have had the same name.
    page.live(1500, () => api.items("/calls", { key: key.name, since: key.created_at, limit: 1 }), ([call]) => {
      if (call) fill(progress, notice("good", "Your client is connected. It called ", h("code", call.tool), " ", badge(call.outcome)));
    });
  }

  const [summary, keptKey, keptGroup] = takeKept() ?? [];
  if (keys.some((key) => key.name === keptKey?.name && key.created_at === keptKey.created_at && key.status === "active")) {
    open(1, summary);
    showKey(summary, keptKey, keptGroup);
  } else if (servers.length && !keys.length) askForKey(servers.map((s) => s.name), `${count(servers.length, "server")} already here`);
  else askForServer();
  return [heading("Get started", { lead: "Put a server behind the gateway, and call it from your client." }), h("ol.steps", steps.map((step) => step.node))];
}

function isAlike({ mcp_tool_acl: acl, tool_names: names }, allowed, toolNames) {
  return names === toolNames && same(acl.allowed_tools, allowed) && !acl.denied_tools.length && !acl.allowed_tags.length;
}

/** The key and its group. A like group of that name is used, and a new one is deleted again if the key is refused. */
async function createKey(name, groupName, allowed, toolNames) {
  const [groups, keys] = await Promise.all([api.items("/key-groups"), api.items("/access-keys")]);
  if (keys.some((key) => key.name === name)) throw new api.ApiError(409, { fields: { name: "There is already a key of this name." } });
  const existing = groups.find((group) => group.name === groupName && isAlike(group, allowed, toolNames));
  const group = existing ?? await api.post("/key-groups", { name: groupName, tool_names: toolNames, mcp_tool_acl: { allowed_tools: allowed } }).catch((error) => {
    throw Object.assign(error, { fields: { group: error.fields.name ?? error.message } });
  });
  try {
    return [await api.post("/access-keys", { name, group: group.name }), group];
  } catch (error) {
    if (!existing) await api.remove(api.path`/key-groups/${group.name}`, group.etag).catch(() => {}); // The key's error says more.
    throw error;
  }
}

function unused(name, taken) {
  let candidate = name;
  for (let n = 2; taken.some((item) => item.name === candidate); n++) candidate = `${name}-${n}`;
  return candidate;
}
