import * as api from "../api.js";
import { clearErrors, InvalidInput, labelled, readAll, selectControl, textControl } from "../controls.js";
import { debounce, fill, h, newId } from "../dom.js";
import { bytes, duration, moment, words } from "../format.js";
import { pretty } from "../json.js";
import { timeFilter } from "../time-filter.js";
import { badge, button, code, dialog, empty, facts, failure, heading, link, pagedTable, stateName } from "../widgets.js";

const LOOK_FOR_NEW_MS = 5000;
// Shown only when a link has set them.
const LINKED_FILTERS = { person_id: "Person ID", approval_id: "Approval", address: "Address", parent: "Run of code" };

const COLUMNS = [
  ["Time", (call) => button(moment(call.at), () => showCall(call), "plain"), "when"],
  ["Caller", (call) => [call.key, call.client && h("div.muted.small.clip", call.client)], "wide"],
  ["Tool", (call) => [h("code", call.tool), call.parent && h("div.muted.small", "From code")]],
  ["Outcome", (call) => badge(call.outcome)],
  ["Took", (call) => duration(call.duration_ms), "num.wide"],
  ["Sent", (call) => bytes(call.request_bytes), "num.wide"],
  ["Received", (call) => bytes(call.result_bytes), "num.wide"],
];

export default async function audit(page) {
  const [keys, servers, options, outcomes] = await Promise.all([api.items("/access-keys"), api.upstreams(), api.loginOptions(), api.items("/call-outcomes")]);
  function text(name, label, suggestions = [], placeholder = "Any") {
    const control = labelled(textControl(page.query[name], { placeholder }), { label });
    const id = newId();
    control.input.setAttribute("list", id);
    control.node.append(h("datalist", { id }, suggestions.map((value) => h("option", { value }))));
    return [name, control];
  }
  const filters = [
    text("key", "Key", keys.map((key) => key.name)),
    ...["person", "client"].filter((name) => options.sign_in || page.query[name]).map((name) => text(name, words(name))),
    ...Object.entries(LINKED_FILTERS).filter(([name]) => page.query[name]).map(([name, label]) => text(name, label)),
    text("server", "Server", servers.map((server) => server.name)), text("tool", "Tool", [], "server.tool"),
    ["outcome", outcomeFilter(page.query.outcome ?? "", outcomes.map(({ name }) => name))], text("request_id", "Request ID"),
    ["since", timeFilter(page.query.since, "From", false)], ["until", timeFilter(page.query.until, "Until", true)],
  ];
  const results = h("div");
  const download = h("a.button", { download: "calls.csv", onclick: (event) => readQuery() || event.preventDefault() }, "Download CSV");
  const loadSoon = debounce(load, 250);
  const search = h("div.filters", { role: "search", oninput: loadSoon,
    // A half-typed date gives no input event.
    onfocusout: ({ target }) => (target.validity?.badInput || search.querySelector("[aria-invalid]")) && loadSoon() }, filters.map(([, control]) => control.node));
  let latestRequest = 0;
  let hasOlder;

  /** What the filters say now, which is also what a download gets. Null if one of them is unfinished. */
  function readQuery() {
    clearErrors(search);
    try {
      const query = readAll(filters);
      download.href = api.withQuery(`${api.BASE}/calls.csv`, query);
      return query;
    } catch (error) {
      if (error instanceof InvalidInput) return null;
      throw error;
    }
  }

  async function load() {
    const request = ++latestRequest;
    const query = readQuery();
    if (query) page.remember(api.withQuery("#/audit", query));
    hasOlder = false;
    const content = query ? await calls(query, () => (hasOlder = true)).catch(failure) : empty("A filter is unfinished", "Complete it or clear it.");
    if (request === latestRequest) fill(results, content);
  }

  const newestId = async () => (await api.items("/calls", { limit: 1 }))[0]?.id;
  let loadedId = await newestId();
  await load();
  page.every(LOOK_FOR_NEW_MS, async () => {
    const isBeingRead = hasOlder || results.matches(":has(table):hover") || search.matches(":has(:invalid:focus)") || document.querySelector("dialog");
    const id = isBeingRead ? loadedId : await newestId();
    if (id === loadedId) return;
    loadedId = id;
    await load();
  });
  return [heading("Audit log", { lead: "Every tool call, newest first.", actions: [button("Refresh", load), download] }), search, results];
}

function outcomeFilter(chosen, outcomes) {
  const names = { "": "Any", failed: "Failed (any error)", ...Object.fromEntries(outcomes.map((name) => [name, stateName(name)])) };
  return labelled(selectControl(chosen, Object.keys(names), names), { label: "Outcome" });
}

async function calls(query, onOlder) {
  const rows = await pagedTable(COLUMNS, (cursor) => {
    if (cursor) onOlder();
    return api.get("/calls", { ...query, cursor });
  }, "Show older");
  if (rows) return rows;
  return Object.values(query).some(Boolean) ? empty("No calls match", "Filters match whole values.", h("a.button", { href: "#/audit" }, "Clear the filters"))
    : empty("No calls yet", "Each call is recorded here, whether it ran or was refused.");
}

function showCall(call) {
  const section = (title, value) => value !== undefined && [h("h3", title), code(typeof value === "string" ? value : pretty(value))];
  const node = dialog(call.tool, facts([
    ["Outcome", badge(call.outcome)], ["Time", moment(call.at)], [call.person ? "Person" : "Key", call.key], ["Client", call.client], ["Server", call.server], ["Address", call.address], ["Took", duration(call.duration_ms)],
    ["Size", `${bytes(call.request_bytes)} sent, ${bytes(call.result_bytes)} received`], ["Request ID", h("code", call.request_id)],
    ["Held back", call.withheld_bytes > 0 && `${bytes(call.withheld_bytes)}, by the result budget`],
    ["Code", (call.parent || call.tool === "run_code") && link(api.withQuery("#/audit", { request_id: call.request_id }), "The run and its calls")],
    ["Approval", call.approval_id && link(api.path`#/approvals/${call.approval_id}`, call.approval_id)],
    ["Content", call.content_omitted && `Not kept (${call.content_omitted})`],
  ]), section("Arguments", call.arguments), section("Result", call.result), h("div.row.end", button("Close", () => node.close())));
}
