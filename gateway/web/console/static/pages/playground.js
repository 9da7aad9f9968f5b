import * as api from "../api.js";
import { jsonControl, labelled, textControl } from "../controls.js";
import { debounce, fill, h } from "../dom.js";
import { attempt } from "../editor.js";
import { count, duration } from "../format.js";
import { pretty } from "../json.js";
import { badge, button, card, code, disclosure, empty, facts, failure, form, heading, list, muted, notice } from "../widgets.js";

const BLANKS = { string: "", integer: 0, number: 0, boolean: false, array: [], object: {} };
const [SELF, OTHER] = ["/self", "/other"];
const TOOLS_REFRESH_MS = 15_000;
const VERDICTS = { allow: "Allowed", approve: "Needs approval", deny: "Denied" };

export default async function playground(page) {
  const { person_id: ownId } = api.session;
  const seesAll = api.may("auditor");
  const activeKeys = async () => (seesAll ? await api.items("/access-keys") : []).filter((key) => key.status === "active").map((key) => key.name);
  let [names, options] = await Promise.all([activeKeys(), api.loginOptions()]);
  const top = heading("Playground", { lead: `Search and call ${api.isAdmin() ? "as one of your keys" : "your tools"}. Calls are real, and are audited.` });
  // A key's name holds no slash, so these two cannot be taken for one.
  const choices = () => [...(ownId ? [[SELF, "Myself"]] : []), ...names.map((name) => [name, name]), ...(seesAll && options.sign_in ? [[OTHER, "Another person…"]] : [])];
  if (!choices().length) {
    page.every(5000, async () => (await activeKeys()).length && page.go(location.hash));
    return [top, empty("No active keys", "The playground acts as a key, so it needs one.", h("a.button.primary", { href: "#/keys" }, "Go to access keys"))];
  }

  const select = h("select");
  /** A chosen key that stops working stays chosen, so that no call is made as another by surprise. */
  function offerCallers() {
    const [chosen, all] = [select.value, choices()];
    if (chosen && !all.some(([value]) => value === chosen)) all.push([chosen, `${chosen} (no longer active)`]);
    fill(select, all.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
  }
  offerCallers();
  page.every(5000, async () => {
    const latest = await activeKeys();
    if (String(latest) === String(names)) return;
    names = latest;
    offerCallers();
  });
  if (names.includes(page.query.key)) select.value = page.query.key;
  if (page.query.person && seesAll && options.sign_in) select.value = OTHER;
  const key = labelled({ node: select, input: select, read: () => select.value }, { label: "Act as" });
  key.node.hidden = !seesAll;
  const person = labelled(textControl(page.query.person, { placeholder: "Their address", blank: "" }), { label: "Person" });
  const who = () => (![SELF, OTHER].includes(key.read()) ? { key: key.read() } : { person: key.read() === SELF ? ownId : person.read() });
  const mayCall = () => key.read() === SELF || (key.read() !== OTHER && api.isAdmin());
  const query = labelled(textControl("", { type: "search", placeholder: "What should the tool do?" }), { label: "Search" });
  const tool = labelled(textControl(page.query.tool, { placeholder: "Choose one, or type its name", blank: "" }), { label: "Tool" });
  const values = labelled(jsonControl({}), { label: "Arguments (JSON)" });
  const program = h("textarea.json", { rows: 10, spellcheck: "false", autocapitalize: "off", value: 'search("what a tool should do")' });
  const source = labelled({ node: program, input: program, read: () => program.value }, { label: "Python" });
  const runsCode = () => tool.read() === "run_code";
  const showInput = () => ([values.node.hidden, source.node.hidden] = [runsCode(), !runsCode()]);
  showInput();
  const [found, about, messages, outcome] = [h("div.stack.tight"), h("div.stack.tight.messages"), h("div.messages"), h("div.stack.messages", { "aria-live": "polite" })];
  const send = (method, params) => api.post("/playground", { ...who(), method, params });
  let latestRequest = 0;
  let latestCall = 0;
  let drawnList;

  /** What is shown, and any answer still to come, was for another caller or tool. */
  function clearOutcome() {
    latestCall++;
    fill(outcome);
    fill(messages);
  }

  function choose(definition) {
    const { properties = {}, required = [] } = definition.inputSchema ?? {};
    const blank = (name) => properties[name]?.default ?? properties[name]?.enum?.[0] ?? BLANKS[properties[name]?.type] ?? null;
    tool.input.value = definition.name;
    values.input.value = pretty(Object.fromEntries(required.map((name) => [name, blank(name)])));
    fill(about, definition.description && h("p.prose.muted", definition.description),
      h("div.list", disclosure(`Input schema: ${count(Object.keys(properties).length, "argument")}`, () => code(pretty(definition.inputSchema), "Copy the schema"))));
    clearOutcome();
    page.remember(api.withQuery("#/playground", { ...(key.read() === SELF ? {} : who()), tool: definition.name }));
    showInput();
    (runsCode() ? source : values).input.focus();
  }

  async function search() {
    const request = ++latestRequest;
    const text = query.read();
    const isRanked = text && mayCall();
    person.node.hidden = key.read() !== OTHER;
    fill(buttons, mayCall() ? [h("button.primary", "Call"), button("Explain", explain), h("span.muted.small.wide", "Ctrl+Enter calls")]
      : [h("button.primary", "Explain"), h("span.muted.small", "Nothing is called for someone else.")]);
    if (who().person === "") {
      fill(found, h("p.muted", "Name a person to see their tools."));
      return [];
    }
    const { result, error } = await (isRanked ? send("tools/search", { query: text, limit: 20 }) : send("tools/list", {})).catch((reason) => ({ error: reason }));
    if (request !== latestRequest) return [];
    if (!isRanked) drawnList = JSON.stringify(result ?? error.message);
    if (result && text && !isRanked) result.tools = result.tools.filter(({ name, description }) => `${name} ${description ?? ""}`.toLowerCase().includes(text.toLowerCase()));
    fill(found, error ? failure(error) : [
      h("p.muted.small", text ? `${count(result.tools.length, "tool")} found${isRanked ? ", best first" : ""}` : `${count(result.tools.length, "tool")} listed for this ${who().key ? "key" : "person"}`),
      result.tools.length > 0 && h("div.scroll", list(result.tools, (definition) =>
        h("button.choice", { type: "button", onclick: () => choose(definition) }, h("code", definition.name), h("span.muted.clip", definition.description)))),
    ]);
    return result?.tools ?? [];
  }

  /** Searches again only if the caller's list has changed, since a search may cost a call to an embedding service. */
  async function followTools() {
    if (who().person === "") return;
    const request = latestRequest;
    const { result, error } = await send("tools/list", {}).catch((reason) => (reason.status ? { error: reason } : Promise.reject(reason)));
    const latest = JSON.stringify(result ?? error.message);
    if (request !== latestRequest || latest === drawnList) return;
    drawnList = latest;
    await search();
  }

  const run = (action) => () => attempt(caller, [["tool", tool], ["arguments", values]], messages, async () => {
    if (!tool.read()) throw new api.ApiError(400, { fields: { tool: "Choose a tool." } });
    const given = runsCode() ? { code: source.read() } : (values.read() ?? {});
    const thisCall = ++latestCall;
    const show = (content) => thisCall === latestCall && fill(outcome, content);
    const slow = setTimeout(() => show(notice("info", "Still waiting. If the call needs approval, it is in ", h("a", { href: "#/approvals", target: "_blank" }, "the inbox"), ".")), 1000);
    fill(outcome);
    let shown;
    try {
      shown = await action(tool.read(), given);
    } finally {
      clearTimeout(slow);
      show(shown);
    }
  });
  const call = run(async (name, given) => showResult(await send("tools/call", { name, arguments: given })));
  const explain = run(async (name, given) => showVerdict(await api.post("/explain", { ...who(), tool: name, arguments: given })));
  const buttons = h("div.row");
  const caller = form(() => (mayCall() ? call() : explain()), tool.node, about, values.node, source.node, messages, buttons);
  caller.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && caller.requestSubmit());
  tool.input.addEventListener("input", () => {
    fill(about);
    showInput();
  });
  for (const { input } of [key, person, tool]) input.addEventListener("input", clearOutcome);
  key.input.addEventListener("input", () => {
    fill(about);
    search();
  });
  person.input.addEventListener("input", debounce(search, 400));
  query.input.addEventListener("input", debounce(search, 200));

  const wanted = (await search()).find(({ name }) => [page.query.tool, page.query.tool?.replace(".", "__")].includes(name));
  if (wanted) choose(wanted);
  page.every(TOOLS_REFRESH_MS, followTools);
  return [top, h("div.halves.top", card(null, h("div.grid", key.node, person.node, query.node), found), h("div.stack", card(null, caller), outcome))];
}

function showResult({ result, error, duration_ms: ms }) {
  const state = error ? "rpc_error" : (result._meta?.["gateway/error"]?.code ?? (result.isError ? "tool_error" : "ok"));
  const approval = result?._meta?.["gateway/approval"];
  const connectUrl = state === "account_required" && result._meta["gateway/error"].url;
  return card(null, h("div.row", h("h2", "Result"), badge(state), muted(duration(ms)),
    approval && h("a.apart", { href: api.path`#/approvals/${approval.id}`, target: "_blank" }, "Open the approval")),
  /^https?:\/\//.test(connectUrl) && notice("info", h("a", { href: connectUrl, target: "_blank", rel: "noopener" }, "Connect your account"), ", and then call again."),
  error ? code(error.message, "Copy the text") : [result.content].flat().filter(Boolean).map(showBlock),
  h("div.list", disclosure("The whole reply", () => code(pretty(error ?? result), "Copy the reply"))));
}

/** One block of a result. A picture is drawn by `img`, which runs no script and loads nothing, even for SVG. */
function showBlock(block) {
  const { text, data, blob, mimeType, uri } = block.resource ?? block;
  if (text !== undefined) return code(String(text), "Copy the text");
  const [, kind] = /^(image|audio)\/[\w.+-]+$/.exec(mimeType) ?? [];
  const src = typeof (data ?? blob) === "string" && `data:${mimeType};base64,${data ?? blob}`;
  const unshown = h("p.muted", `Not shown: ${[block.type, mimeType, uri].filter(Boolean).join(", ")}. It is in the whole reply.`);
  if (!kind || !src) return unshown;
  const onerror = ({ target }) => target.replaceWith(unshown);
  return kind === "image" ? h("img.picture", { src, alt: `The tool's image (${mimeType})`, onerror }) : h("audio", { src, controls: true, onerror });
}

function showVerdict({ verdict, sentence, approver, field, pattern }) {
  return card(null, h("div.row", h("h2", "Explanation"), badge(verdict, VERDICTS[verdict]), muted("Nothing was sent.")), h("p", sentence),
    facts([["Decided by", field && h("code", field)], ["Pattern", pattern && h("code", pattern)], ["Approver", approver]]));
}
