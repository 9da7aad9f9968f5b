// The tools of a key group's form. What is shown as allowed always comes from the gateway's own preview.

import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { isExact } from "../glob.js";
import { badge, button, filtered, link, list, muted, tag } from "../widgets.js";

const OPEN_WHEN_FOUND = 60;
const ALWAYS = { deny: "denies every call", approve: "asks for approval", allow: "lets every call through" };
const SOMETIMES = { deny: "denies some calls", approve: "asks for approval of some calls", allow: "lets some calls through" };

const nameOf = (tool) => `${tool.server}.${tool.tool}`;
export const isDeniedByRule = ({ rules }) => rules.at(-1)?.conditional === false && rules.every((rule) => rule.action === "deny");

/** What holds whether or not the tool is ticked, so that a tick does not change its height. */
function describeTool(tool) {
  return [
    tool.listed_name !== nameOf(tool) && h("span.muted", "Listed as ", h("code", tool.listed_name)),
    tool.needs_approval && !isDeniedByRule(tool) && badge("pending", "Needs approval"),
    tool.rules.map(({ index, action, conditional }) => h(action === "deny" ? "span.error" : "span", `Rule ${index + 1} ${(conditional ? SOMETIMES : ALWAYS)[action]}`)),
  ];
}

function verdict(tool, isUnavailable) {
  const byPattern = tool.pattern && tool.pattern !== nameOf(tool);
  if (tool.field === "denied_tools") return h("span.error", byPattern ? `denied by ${tool.pattern}` : "denied");
  return tool.allowed && [
    !isUnavailable && (!tool.listed ? tag("Search only") : !tool.described && tag("No description")),
    byPattern && h("span.muted.clip", { title: tool.pattern }, `by ${tool.field === "allowed_tags" ? "the tag " : ""}${tool.pattern}`),
    h("span.muted.tokens", `${number(tool.tokens)} tokens`),
  ];
}

/** Servers that open to their tools. A new preview updates the rows in place, so scrolling and focus stay. */
export function toolTree(servers, readOnly, acl, onChange) {
  let byServer = new Map();
  let byName = new Map();
  let unavailable = [];
  let updates = [];
  let shape;
  function onEachPreview(update) {
    updates.push(update);
    update();
  }
  const changing = (change) => () => {
    change();
    onChange();
  };

  function toolRow(server, first) {
    const name = nameOf(first);
    const [about, notes] = [h("span.row.tight.small"), h("span.verdict.small")];
    const box = h("input", { type: "checkbox", "aria-label": name, onchange: changing(() => acl.setTool(server, first.tool, box.checked)) });
    const lift = button("Lift denial", changing(() => acl.lift(name)), "plain", `Lift the denial of ${first.tool}`);
    onEachPreview(() => {
      const tool = byName.get(name);
      const denials = acl.lastingDenials(server, tool.tool, name);
      box.checked = tool.allowed;
      // A name with a wildcard in it has no pattern of its own.
      box.disabled = readOnly || denials.length > 0 || !isExact(tool.tool);
      fill(about, describeTool(tool));
      fill(notes, verdict(tool, unavailable.includes(server.name)), !readOnly && denials.includes(name) && lift);
    });
    return h("div.pick.steady", h("label", box, h("span", h("code", first.tool), about)), notes);
  }

  function serverRow(server, tools, isFiltered, open) {
    if (!tools.length) return h("div.branch", h("span"), h("div.row", h("strong", server.name), muted(`No tools known yet. The pattern ${server.name}.* allows them all.`)));
    const tally = h("span.muted.apart.tally");
    const all = () => byServer.get(server.name) ?? [];
    const box = h("input", { type: "checkbox", "aria-label": `All tools of ${server.name}`,
      onchange: changing(() => acl.setServer(server, all().map((tool) => tool.tool), box.checked)) });
    onEachPreview(() => {
      // The box counts as ticked once it can allow no more, so that the next click clears it.
      const open = all().filter((tool) => !acl.lastingDenials(server, tool.tool, `${server.name}.*`).length);
      const allowed = all().filter((tool) => tool.allowed).length;
      box.checked = allowed > 0 && allowed >= open.length;
      box.indeterminate = allowed > 0 && allowed < all().length;
      box.disabled = readOnly || isFiltered || !open.length;
      fill(tally, `${allowed} of ${all().length}`);
    });
    const details = h("details", { open }, h("summary", h("span.row", h("strong", server.name), server.tags.map((name) => tag(name))), tally));
    details.addEventListener("toggle", () => details.append(list(tools, (tool) => toolRow(server, tool))), { once: true });
    return h("div.branch", box, details);
  }

  const rows = filtered("Filter tools", (tool) => `${nameOf(tool)} ${tool.listed_name}`, (found, isFiltered) => {
    updates = [];
    const grouped = Map.groupBy(found, (tool) => tool.server);
    const shown = servers.filter((server) => !isFiltered || grouped.has(server.name));
    const open = found.length <= (isFiltered ? OPEN_WHEN_FOUND : 12);
    if (!shown.length) return h("p.muted", "There are no tools to choose from yet. ", link("#/new/server", "Add a server"), ".");
    return h("div.list.tree", shown.map((server) => serverRow(server, grouped.get(server.name) ?? [], isFiltered, open)));
  });

  return { node: rows.node, show(preview) {
    ({ unavailable } = preview);
    byServer = Map.groupBy(preview.tools, (tool) => tool.server);
    byName = new Map(preview.tools.map((tool) => [nameOf(tool), tool]));
    const names = [...byName.keys()].join("\n");
    if (names === shape) for (const update of updates) update();
    else rows.show(preview.tools);
    shape = names;
  } };
}
