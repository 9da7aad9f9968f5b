import * as api from "../api.js";
import { chart } from "../chart.js";
import { fill, h } from "../dom.js";
import { count, duration, number, sentence } from "../format.js";
import { empty, heading, link, notice, segments, table, toast, toneOf } from "../widgets.js";
import { stateCell } from "./servers.js";
import start from "./start.js";

const RANGES = { "1h": "1 hour", "24h": "24 hours", "7d": "7 days" };

export default async function overview(page) {
  let range = page.query.range in RANGES ? page.query.range : "1h";
  const body = h("div.stack");
  let latest;
  const refresh = await page.live(5000, () => api.get("/overview", { range }), (data) => fill(body, draw((latest = data))));
  if (api.isAdmin() && !page.section && !latest.servers.length && !latest.reload_failure) {
    page.remember("#/start");
    return start(page);
  }
  const choose = (chosen) => {
    page.remember(`#/overview?range=${(range = chosen)}`);
    refresh().catch((error) => toast(sentence(error.message), "bad"));
  };
  return [heading("Overview", { actions: segments("Range", RANGES, range, choose) }), body];
}

function alerts(data) {
  const held = data.servers.filter((server) => server.status.held_tools > 0);
  return [
    data.reload_failure && notice("bad", h("strong", "The config file was not reloaded. "), "The last good config is still in use.", h("pre", data.reload_failure)),
    data.restart_needed.length > 0 && notice("warn", `A restart is needed to apply: ${data.restart_needed.join(", ")}.`),
    data.pending_approvals > 0 && notice("warn", `${count(data.pending_approvals, "call")} waiting for approval. `, link("#/approvals", "Review")),
    data.unknown_approvals > 0 && notice("bad", `${count(data.unknown_approvals, "approved call")} with an unknown outcome. `, link("#/approvals?view=unknown", "See which")),
    held.length > 0 && notice("warn", "New or changed tools are held back on ", held.map(({ name }, i) => [i > 0 && ", ", link(api.path`#/servers/${name}/changes`, name)]), "."),
  ];
}

function draw(data) {
  const { totals, series: points } = data;
  const footer = h("p.muted.small", `Version ${data.version} · `, link("#/revisions", `revision ${data.revision}`), data.file && ` · ${data.file}`);
  if (!data.servers.length) {
    return [alerts(data), empty("No servers yet", "Add one, make a key and connect a client, in about two minutes.", api.isAdmin() && h("a.button.primary", { href: "#/start" }, "Get started")), footer];
  }
  const failed = (errors, server) => (errors ? h("a", { href: api.withQuery("#/audit", { server, outcome: "failed", since: points[0].at }), "aria-label": `${count(errors, "error")}: see the failed calls` }, number(errors)) : "0");
  const stat = (name, value, note) => h("div.card.stat", h("span.muted", name), h("strong", value), h("span.muted.small", note));
  const healthy = data.servers.filter((server) => server.status.state === "healthy").length;
  const urgency = (server) => ({ bad: 0, warn: 1 })[toneOf(server.status.state)] ?? 2;
  return [
    h("div.stack.tight", alerts(data)),
    h("div.stats",
      stat("Calls", number(totals.calls), `${count(data.sessions, "session")} open`),
      stat("Errors", failed(totals.errors), totals.calls ? `${((100 * totals.errors) / totals.calls).toFixed(1)}% of calls` : "No calls yet"),
      stat("Latency, p95", totals.calls ? duration(totals.p95_ms) : "–", totals.calls ? `Mean ${duration(totals.mean_ms)}` : "No calls yet"),
      stat("Healthy servers", `${healthy} of ${data.servers.length}`, count(data.servers.reduce((sum, s) => sum + s.status.tools, 0), "tool"))),
    h("div.halves",
      chart({ title: "Calls", points, bars: true, format: number, series: [{ key: "calls", name: "All", tone: "accent" }, { key: "errors", name: "Errors", tone: "bad" }] }),
      chart({ title: "Latency", points, format: duration, series: [{ key: "p95_ms", name: "p95", tone: "accent" }, { key: "mean_ms", name: "Mean", tone: "plain" }] })),
    table([
      ["Server", (s) => link(s.kind === "api" ? api.path`#/apis/${s.name}` : api.path`#/servers/${s.name}`, s.name), "name"],
      ["State", stateCell],
      ["Tools", (s) => number(s.status.tools), "num.wide"],
      ["Calls", (s) => (s.calls ? link(api.withQuery("#/audit", { server: s.name }), number(s.calls)) : "0"), "num.wide"],
      ["Errors", (s) => failed(s.errors, s.name), "num"],
      ["Mean", (s) => (s.calls ? duration(s.mean_ms) : "–"), "num.wide"],
    ], data.servers.toSorted((a, b) => urgency(a) - urgency(b) || b.calls - a.calls || a.name.localeCompare(b.name))),
    largestTools(data),
    footer,
  ];
}

function largestTools({ saved_tokens: saved, largest_tools: tools }) {
  if (!saved && !tools.length) return null;
  return h("section.stack.tight", h("h2", tools.length ? "Tools that return the most" : "Tokens saved"),
    h("p.muted", saved ? `Result budgets and code kept ${count(saved, "token")} out of models' context.`
      : ["No tokens saved. A ", link("#/groups", "key group"), " can have a result budget, or code mode."]),
    tools.length > 0 && table([
      ["Tool", ({ tool }) => link(api.withQuery("#/audit", { tool }), tool), "name"],
      ["Large results", (row) => number(row.results), "num.wide"],
      ["Tokens", (row) => number(row.tokens), "num"],
      ["Saved", (row) => number(row.saved_tokens), "num"],
    ], tools));
}
