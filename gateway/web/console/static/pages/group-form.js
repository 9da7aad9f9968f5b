// A key group's form, with the gateway's preview of what the group would get.

import { AclTicks } from "../acl.js";
import * as api from "../api.js";
import { clearErrors, InvalidInput } from "../controls.js";
import { debounce, fill, h } from "../dom.js";
import { Editor } from "../editor.js";
import { placeErrors, placeWarnings } from "../field-errors.js";
import { count, number, sentence } from "../format.js";
import { rulesControl } from "../rules.js";
import { card, notice } from "../widgets.js";
import { isDeniedByRule, toolTree } from "./tool-tree.js";

export async function groupForm(page, item) {
  const [schema, servers] = await Promise.all([api.schemaOf("key_groups"), api.upstreams()]);
  const editor = new Editor(page, { schema, item, collection: "/key-groups", listPage: "#/groups", noun: "group", initial: { tool_names: "portable" } });
  const general = editor.section("Group", editor.name("Letters, digits, _ and -."), editor.fields("description", "tool_names", "max_name_length", "context_budget_tokens", "result_budget_tokens", "code_mode"));
  const patterns = editor.grid(editor.fields("mcp_tool_acl"));
  const rules = rulesControl(schema, item?.rules);
  const rulesSection = editor.collapsible("Rules", "Deny or hold calls by their arguments, or by what was read", editor.add("rules", rules));
  rulesSection.open = item?.rules.length > 0;
  const cost = h("div.stack.tight.cost", { role: "status" });
  const problems = h("div.messages");
  // All that a tick can resize is below the tree, and never shrinks: that could scroll the page under the pointer.
  const below = h("div.stack", cost, problems, patterns);
  let latestRequest = 0;

  function clearPreviewErrors() {
    for (const [name, control] of editor.parts) if (name !== "name") clearErrors(control.node);
  }

  async function preview() {
    const request = ++latestRequest;
    try {
      const { name, ...fields } = editor.allValues();
      const seen = await (editor.readOnly ? api.get(`${editor.route}/preview`) : api.post("/preview", fields));
      if (request !== latestRequest) return;
      clearPreviewErrors();
      fill(problems, seen.exposure.map(({ level, message }) => notice(level === "warning" ? "warn" : "info", `This group ${message.replaceAll("`", "")}`)));
      fill(cost, describeCost(seen));
      tree.show(seen);
      rules.suggest(seen.rule_arguments);
      placeWarnings(form, editor.parts, seen.unmatched);
    } catch (error) {
      if (request !== latestRequest) return;
      if (!(error instanceof InvalidInput)) clearPreviewErrors();
      fill(problems, notice("warn", sentence(placeErrors(editor.parts, error) || "The preview waits for the marked field to be put right")));
    }
  }

  const acl = new AclTicks(Object.fromEntries(editor.control("mcp_tool_acl").parts()));
  const tree = toolTree(servers, editor.readOnly, acl, preview);
  tree.node.addEventListener("click", () => (below.style.minHeight = `${below.offsetHeight}px`));
  const form = editor.finish([general, card("Tools", tree.node, below), rulesSection,
    editor.collapsible("Guardrails", "Redaction, outside checks and approver", editor.fields("redact", "refuse", "checks", "approver"))]);
  const previewSoon = debounce(preview, 250);
  form.addEventListener("input", ({ target }) => tree.node.contains(target) || target === editor.control("name")?.input || previewSoon());
  await preview();
  return form;
}

function describeCost({ tools, tokens, whole_tokens: fullTokens, budget, unavailable }) {
  const allowed = tools.filter((tool) => tool.allowed);
  const deniedByRule = allowed.filter(isDeniedByRule).length;
  const { absent = [], present = [] } = Object.groupBy(allowed, (tool) => (unavailable.includes(tool.server) ? "absent" : "present"));
  const unlisted = present.filter((tool) => !tool.listed).length;
  const bare = present.filter((tool) => tool.listed && !tool.described).length;
  const cuts = [unlisted && count(unlisted, "tool"), bare && count(bare, "description")].filter(Boolean);
  const absentServers = [...new Set(absent.map((tool) => tool.server))];
  return [
    h("div.row.spread", h("strong", `${number(allowed.length - deniedByRule)} of ${count(tools.length, "tool")} allowed`),
      allowed.length > 0 && h("span", `The list costs ${number(tokens)}${budget ? ` of ${number(budget)}` : ""} tokens`)),
    budget && h("progress", { max: budget, value: tokens, "aria-label": "Share of the budget used" }),
    deniedByRule > 0 && h("p.muted", `Rules deny every call of ${count(deniedByRule, "more tool")}, which the list still shows.`),
    budget && cuts.length > 0 && h("p.muted", `In full it would cost ${number(fullTokens)}. To fit, it leaves out ${cuts.join(" and ")}. Search still finds everything.`),
    absent.length > 0 && h("p.muted", `For now the list and its cost leave out ${count(absent.length, "tool")}, since ${absentServers.join(", ")} ${absentServers.length > 1 ? "are" : "is"} down or paused.`),
  ];
}
