// The list of servers and APIs, and the page of one.

import { gatewayAccount } from "../accounts.js";
import * as api from "../api.js";
import { labelled, textControl } from "../controls.js";
import { fill, h, withFocusKey } from "../dom.js";
import { shortForm } from "../editor.js";
import { bytes, count, moment, number, sentence, words } from "../format.js";
import { heldTools } from "../held-tools.js";
import { pretty } from "../json.js";
import {
  badge, button, card, code, dialog, disclosure, empty, filtered, heading, link, list, muted, notice, source, stateName, table, tabs, tag, time, toast, toneOf,
} from "../widgets.js";

export default (page) => (page.parts[0] ? showOne(page) : showAll(page));

function stateBadge({ state, account, needs_account: needsAccount }) {
  const waits = state === "unhealthy" ? needsAccount : ["healthy", "unchecked"].includes(state) && account?.connected === false;
  return waits ? badge("pending", "Needs an account") : badge(state);
}

export function stateCell({ status }) {
  return h("div.state", stateBadge(status), status.held_tools > 0 && badge("changed", `${status.held_tools} held`),
    status.reason && h("span.muted.small.reason", status.reason));
}

function kindOf(item) {
  if (item.kind === "api") return "OpenAPI";
  return item.connection_type === "rest_bridge" ? "REST bridge" : ({ sse: "MCP over SSE", stdio: "MCP over stdio" }[item.transport] ?? "MCP");
}

async function showAll(page) {
  const columns = [
    ["Name", (s) => [link(s.link, s.name), s.description && h("div.muted.clip", s.description)], "name"],
    ["State", stateCell],
    ["Kind", kindOf, "wide.nowrap"],
    ["Tags", (s) => s.tags.map((name) => tag(name)), "wide"],
    ["Tools", (s) => number(s.status.tools), "num"],
    ["Source", source, "wide"],
  ];
  const rows = filtered("Filter by name, tag or state", (s) => [s.name, s.description, s.status.state, stateName(s.status.state), ...s.tags].filter(Boolean).join(" "), (found) =>
    found.length ? table(columns, found) : empty("No servers yet", "A server is an MCP server or a REST API whose tools the gateway offers.", api.isAdmin() && h("a.button", { href: "#/start" }, "Get started")));
  await page.live(4000, api.upstreams, rows.show);
  const actions = api.isAdmin() && [h("a.button", { href: "#/new/api" }, "Add OpenAPI"), h("a.button.primary", { href: "#/new/server" }, "Add server")];
  return [heading("Servers", { lead: "The MCP servers and REST APIs behind this gateway.", actions }), rows.node];
}

async function showOne(page) {
  const [name, asked = "tools"] = page.parts;
  const tab = asked === "breaker" ? "timeline" : asked; // as old bookmarks have it
  const isApi = page.section === "apis";
  const route = (isApi ? "/apis" : "/mcp-servers") + api.path`/${name}`;
  const here = `#/${page.section}${api.path`/${name}`}`;
  const top = h("div.stack");
  let item, refreshTools;

  const refresh = await page.live(2500, () => api.get(route), (latest) => {
    const { status } = latest;
    if (item && ["tools", "held_tools", "state"].some((field) => item.status[field] !== status[field])) refreshTools?.().catch(() => {}); // its poll reports a failure
    item = latest;
    const verb = status.state === "paused" ? "resume" : "pause";
    const toggle = async () => {
      await api.post(`${route}/${verb}`);
      toast(verb === "pause" ? "Paused. Its tools are out of service." : "Resumed.");
      await page.refresh();
    };
    const mayAct = api.isAdmin() && status.state !== "disabled";
    fill(top,
      heading(name, {
        back: ["#/servers", "Servers"],
        beside: stateBadge(status),
        lead: [status.state === "healthy" && status.detail || kindOf({ ...item, kind: isApi && "api" }), item.endpoint ?? item.base_url, item.description, `${status.in_flight} in flight`, status.queued && `${status.queued} queued`].filter(Boolean).join(" · "),
        actions: [h("a.button", { href: api.withQuery("#/audit", { server: name }) }, "Calls"),
          mayAct && !isApi && button("Restart", () => askToRestart(page, route, item)), mayAct && withFocusKey("pause", button(words(verb), toggle))],
      }),
      status.warning && notice("warn", sentence(status.warning)),
      status.state === "paused" && notice("warn", h("div.row.spread", "It is paused, so its tools are out of service.",
        mayAct && button("Give a reason", () => askWhyPaused(page, route, item), "small"))),
      troubleNotice(status),
      gatewayAccount(route, item, () => refresh()),
      tab !== "changes" && processesCard(item),
      status.unmatched_tools?.length > 0 && notice("warn", `These overrides match no tool: ${status.unmatched_tools.join(", ")}.`),
      status.held_tools > 0 && tab !== "changes" && notice("warn", `${count(status.held_tools, "tool")} held back by pinning. `, link(`${here}/changes`, "Review")),
      tabs([
        ["tools", `Tools (${number(status.tools)})`, here],
        ...(status.held_tools > 0 || tab === "changes" ? [["changes", `Held changes (${status.held_tools ?? 0})`, `${here}/changes`]] : []),
        ["settings", "Settings", `${here}/settings`],
        ["timeline", "Timeline", `${here}/timeline`],
      ], tab));
  });

  if (tab === "settings") {
    return [top, await (isApi ? (await import("./api-form.js")).apiForm : (await import("./server-form.js")).serverForm)(page, item)];
  }
  const body = h("div.stack");
  if (tab === "timeline") await page.live(2500, () => api.items(`${route}/timeline`), (events) => fill(body, timeline(item, events)));
  else if (tab === "changes") fill(body, await heldTools(page, route));
  else {
    const rows = filtered("Filter tools", (tool) => `${tool.name} ${tool.description ?? ""}`, (found) =>
      found.length ? list(found, toolRow) : empty("No tools", NO_TOOLS[item.status.state] ?? `They appear once ${item.credential ? "the server answers, which may take an account" : "the server answers"}.`));
    // The state is part of what is drawn, since it says why there are no tools.
    refreshTools = await page.live(20_000, async () => [await api.items(`${route}/tools`), item.status.state], ([tools]) => rows.show(tools));
    body.append(rows.node);
  }
  return [top, body];
}

/** Asked after the pause, which must not wait for typing. */
function askWhyPaused(page, route, item) {
  const reason = labelled(textControl(), { label: "Reason", hint: "It is shown on the timeline.", wide: true });
  const node = dialog(`Why is ${item.name} paused?`, shortForm({ reason }, async (values) => {
    await api.post(`${route}/pause`, values);
    node.close();
    await page.refresh();
  }, h("div.row.end", button("Cancel", () => node.close()), h("button.primary", "Keep it paused"))));
}

function askToRestart(page, route, item) {
  const effect = item.transport === "stdio" ? "Its programs are stopped and started afresh" : "The gateway drops its connections and makes new ones";
  const reason = labelled(textControl(), { label: "Reason", hint: "Optional. It is shown on the timeline.", wide: true });
  const node = dialog(`Restart ${item.name}?`,
    h("p", `${effect}, on every worker and node, and its tools are listed again. Calls in flight finish first.`,
      item.connection_type === "stateful" && " Each session loses what the server remembered of it."),
    shortForm({ reason }, async (values) => {
      const { status } = await api.post(`${route}/restart`, values);
      node.close();
      if (status.reason) toast(`Restarted, but it is not well. ${sentence(status.reason)}`, "bad");
      else toast(status.held_tools ? `Restarted. ${count(status.held_tools, "tool")} held back by pinning.` : "Restarted.");
      await page.refresh();
    }, h("div.row.end", button("Cancel", () => node.close()), h("button.primary", "Restart"))));
}

function troubleNotice({ state, reason, account, needs_account: needsAccount, last_failure: failure, last_answer_at: answeredAt }) {
  if (needsAccount) {
    // With no account yet, the account's own card says what to do.
    return reason && account?.connected !== false && notice("warn", sentence(reason), !account && api.session.person && [" ", link("#/me", "Go to My access")]);
  }
  if (state === "failing") return notice("bad", h("strong", "Failed ", time(failure.at), ". "), sentence(reason), " Calls are still sent.");
  return [
    reason && notice(state === "healthy" ? "warn" : "bad", sentence(reason)),
    state === "unchecked" && notice("info", answeredAt ? ["It last answered ", time(answeredAt), ". "] : "It has not answered yet. ",
      "Without a health check path, only a call shows whether it works."),
    !reason && failure && h("p.muted", "Last failure, ", time(failure.at), ": ", sentence(failure.reason)),
  ];
}

function processesCard({ status: { processes }, connection_type: kind, credential, max_processes: most, idle_timeout_secs: idle }) {
  if (!processes) return null;
  const running = `${number(processes.count)} ${processes.count === 1 ? "process" : "processes"}`;
  const advice = credential?.per === "person" ? `Each person has their own, until it has been idle for ${idle} s.`
    : kind !== "stateful" ? "It is stateless: on each worker, one process serves every session."
    : [`Each session gets its own, up to ${most} on each worker, until it has been idle for ${idle} s. If the program keeps nothing between calls, as with files, search or fetch, set `,
      h("code", "connection_type: stateless"), " in the config file, and one serves them all."];
  return h("section.card.tight", h("h2", running, processes.memory_bytes > 0 && `, using ${bytes(processes.memory_bytes)}`), h("p.muted", advice));
}

const NO_TOOLS = {
  healthy: "It offers none.",
  deferred: "The gateway connects when a key first uses this server.",
  disabled: "It is disabled in its settings.",
  paused: "It is paused.",
};

function toolRow(tool) {
  return disclosure(
    [h("code", tool.name), !tool.enabled && badge("disabled"), tool.approver && badge("pending", "Needs approval"),
      tool.annotations?.readOnlyHint === true && tag("Read-only"), h("span.muted.clip", tool.description)],
    () => [tool.description && h("p.prose", tool.description), code(pretty(tool.inputSchema), "Copy the schema"),
      tool.enabled && h("div", h("a.button.small", { href: api.withQuery("#/playground", { tool: tool.dotted }) }, "Try in the playground"))]);
}

const EVENT_NAMES = {
  breaker: { open: "Breaker opened", half_open: "Breaker half open", closed: "Breaker closed" },
  health: { reset: "Health reset" },
  restart: { requested: "Restart requested", failed: "Restart failed" },
};
const EVENT_TONES = { resumed: "good", restarted: "good", requested: "info", reconnected: "info", reset: "plain" };
const SAME_EVENT_MS = 10_000;

/** What several gateway processes report alike, one after another, is one entry. So are a pause and the reason given for it later. */
function folded(events) {
  const entries = [];
  for (const event of events) {
    const last = entries.findLast(({ kind }) => kind === event.kind);
    const isAlike = last && ["state", "reason"].every((field) => last[field] === event[field]) && new Date(last.at) - new Date(event.at) < SAME_EVENT_MS;
    const isExplained = last?.state === "paused" && event.state === "paused" && last.by === event.by && !event.reason;
    if (isExplained) last.at = event.at;
    else if (isAlike && event.place && !last.places.includes(event.place)) last.places.push(event.place);
    else entries.push({ ...event, places: event.place ? [event.place] : [] });
  }
  return entries;
}

function timeline(item, events) {
  const { failures, cooldown_secs: cooldown } = item.circuit_breaker;
  const rule = `The breaker opens after ${failures} ${failures === 1 ? "failure" : "failures in a row"}, and tries again after ${cooldown} s.`;
  if (!events.length) return empty("Nothing has happened yet", rule);
  const actor = (by) => ({ console: "the admin token", shell: "a command on the host" })[by] ?? by;
  return card(null, h("ol.timeline", folded(events).map(({ at, kind, state, reason, by, places }) =>
    h(`li.${EVENT_TONES[state] ?? toneOf(state)}`,
      h("div.row", h("strong", EVENT_NAMES[kind]?.[state] ?? stateName(state)), muted([moment(at), by && `by ${actor(by)}`, ...places.toSorted()].filter(Boolean).join(" · "))),
      reason && h("p", sentence(reason))))), h("p.muted", rule));
}
