import { grantTable, personFacts } from "../access.js";
import { ownAccounts } from "../accounts.js";
import * as api from "../api.js";
import { labelled } from "../controls.js";
import { fill, h } from "../dom.js";
import { nameField, shortForm } from "../editor.js";
import { count, duration, moment, number } from "../format.js";
import { ownLabels } from "../held-labels.js";
import { newPersonalKey, signInSnippets } from "../snippets.js";
import { badge, button, card, code, confirmed, dialog, failure, filtered, heading, list, liveTable, notice, secretDialog, toast } from "../widgets.js";

// The page's sections, in order. Each is given `{ page, me, refresh, follow }`, and gives a node or nothing.
// `follow(draw)` is a node that is drawn again whenever `me` changes.
const SECTIONS = [ownLabels, connect, ownAccounts, tools, clients, personalKeys, recentCalls];
const KEY_DAYS = [1, 7, 30, 90, 365];
const CALLS_SHOWN = 10;
const TOOLS_REFRESH_MS = 15_000;

export default async function myAccess(page) {
  const followers = [];
  let me;
  const refresh = await page.live(5000, () => api.get("/me"), (latest) => {
    me = latest;
    for (const redraw of followers) redraw();
  });
  function follow(draw) {
    const node = h("div.stack");
    followers.push(() => fill(node, draw(me)));
    return fill(node, draw(me));
  }
  const sections = await Promise.all(SECTIONS.map((section) => Promise.resolve(section({ page, me, refresh, follow })).catch(failure)));
  return [heading("My access", { lead: me.name }), h("div.stack.narrow", follow(summary), sections)];
}

function summary(me) {
  return [me.refusal && notice("warn", "You have no tools: none of your groups gives access to any. Ask an admin of the gateway, and tell them the groups below."),
    card(null, personFacts(me))];
}

function connect({ me }) {
  return !me.refusal && card("Connect a client", h("p.muted", "Give any MCP client this address. It opens your browser to sign in, so you need no key."),
    code(me.mcp_url, "Copy the address"), signInSnippets(me.mcp_url, me.portable));
}

async function tools({ page }) {
  const title = h("h2");
  const row = (tool) => h("a.pick", { href: api.withQuery("#/playground", { tool: tool.name }) }, h("code.unshrunk", tool.name), h("span.muted.clip", tool.description));
  const rows = filtered("Filter tools", (tool) => `${tool.name} ${tool.description}`, (found) =>
    found.length ? h("div.scroll.short", list(found, row)) : h("p.muted", "None is available just now."));
  const node = card(null, title, rows.node);
  await page.live(TOOLS_REFRESH_MS, async () => ((await api.get("/me")).refusal ? null : api.items("/me/tools")), (all) => {
    node.hidden = !all;
    fill(title, `Tools (${number(all?.length ?? 0)})`);
    rows.show(all ?? []);
  });
  return node;
}

function revocable(grants, kind, effect, refresh) {
  const revoke = (grant) => async () => {
    if (!(await confirmed(`Revoke ${grant.name}?`, effect, "Revoke"))) return;
    await api.post(api.path`/me/${kind}/${grant.id}/revoke`);
    toast(`Revoked ${grant.name}.`);
    await refresh();
  };
  return grants.length ? grantTable(grants, kind, (grant) => button("Revoke", revoke(grant), "quiet.small.danger", `Revoke ${grant.name}`)) : h("p.muted", "None yet.");
}

function clients({ refresh, follow }) {
  return card("Connected clients", follow((me) => revocable(me.clients, "clients", "It is refused at once, until you sign in from it again.", refresh)));
}

function personalKeys({ me, refresh, follow }) {
  function create() {
    const days = h("select", KEY_DAYS.map((value) => h("option", { value: String(value), selected: value === 30 }, count(value, "day"))));
    const expiry = labelled({ node: days, input: days, read: () => new Date(Date.now() + days.value * 86400_000).toISOString() }, { label: "Expires after" });
    const node = dialog("Create a personal key", shortForm({ name: nameField("What will use it."), expires_at: expiry }, async (values) => {
      const key = await api.post("/me/keys", values);
      node.close();
      secretDialog(`The key for ${key.name}`, newPersonalKey(key.key, me.mcp_url));
      await refresh();
    }, h("div.row.end", button("Cancel", () => node.close()), h("button.primary", "Create key"))));
  }
  return card(null, h("div.row.spread", h("h2", "Personal keys"), !me.refusal && button("Create a key", create)),
    h("p.muted", "For scripts that cannot open a browser. A key acts as you, and ends when it expires or your access does."),
    follow((latest) => revocable(latest.keys, "keys", "Scripts that use it are refused at once. This cannot be undone.", refresh)));
}

async function recentCalls({ page }) {
  const rows = await liveTable(page, [
    ["Time", (call) => moment(call.at), "when"],
    ["Client", (call) => call.client, "wide"],
    ["Tool", (call) => h("code", call.tool)],
    ["Outcome", (call) => badge(call.outcome)],
    ["Took", (call) => duration(call.duration_ms), "num.wide"],
  ], (cursor) => api.get("/me/calls", { limit: CALLS_SHOWN, cursor }), () => h("p.muted", "None yet."));
  return card("Recent calls", rows);
}
