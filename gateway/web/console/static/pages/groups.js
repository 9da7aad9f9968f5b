import * as api from "../api.js";
import { h } from "../dom.js";
import { count, number, words } from "../format.js";
import { empty, filtered, heading, link, muted, notice, source, table } from "../widgets.js";
import { groupForm } from "./group-form.js";

const problemsOf = ({ reason, unmatched }) => [
  reason && h("div.small.error.reason", `Allows nothing: ${reason}`),
  unmatched.length > 0 && h("div.small.warning.reason", `Matches nothing: ${unmatched.join(", ")}`),
];

export default async function groups(page) {
  const [name] = page.parts;
  if (name) {
    const item = await api.get(api.path`/key-groups/${name}`);
    const actions = api.isAdmin() && h("a.button", { href: api.withQuery("#/keys", { group: name }) }, "Create a key");
    return [heading(name, { back: ["#/groups", "Key groups"], lead: `Used by ${count(item.status.keys, "key")}.`, actions }),
      item.status.reason && notice("bad", `It allows nothing until this is put right: ${item.status.reason}`), await groupForm(page, item)];
  }
  const columns = [
    ["Name", (g) => [link(api.path`#/groups/${g.name}`, g.name), g.description && h("div.muted.clip", g.description), problemsOf(g.status)], "name"],
    ["Keys", (g) => number(g.status.keys), "num"],
    ["Tools", (g) => number(g.status.tools), "num"],
    ["List cost (tokens)", (g) => [number(g.status.tokens), g.context_budget_tokens && muted(` of ${g.context_budget_tokens.toLocaleString("en")}`)], "num"],
    ["Tool names", (g) => words(g.tool_names), "wide"],
    ["Source", source, "wide"],
  ];
  const rows = filtered("Filter groups", (g) => `${g.name} ${g.description}`, (found) =>
    found.length ? table(columns, found) : empty("No key groups yet", "Every access key belongs to a group, so make one first."));
  await page.live(5000, () => api.items("/key-groups"), rows.show);
  return [heading("Key groups", { lead: "A group decides which tools its keys may see and call.", actions: api.isAdmin() && h("a.button.primary", { href: "#/new/group" }, "Add group") }), rows.node];
}
