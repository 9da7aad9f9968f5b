// The control for a key group's rules.

import { conditionControl, describeCondition } from "./conditions.js";
import { field, labelled, readAll, resolve, rowsOf } from "./controls.js";
import { fill, h, newId } from "./dom.js";
import { same } from "./json.js";
import { displayOf } from "./labels.js";

const FIRST = ["tools", "action"];
const CONDITIONS = ["when", "unless"];
const FOR_APPROVAL = ["approver", "approvers"];

const isBlank = (value) => value === null || value === undefined || value.length === 0;

function describeRule(rule, index) {
  const { tools, action, when, unless, ...rest } = rule;
  const others = Object.entries(rest).filter(([, value]) => !isBlank(value)).map(([name, value]) => {
    const { label, names } = displayOf(`rules.*.${name}`);
    return `${label}: ${names?.[value] ?? [value].flat().join(", ")}`;
  });
  const verb = { deny: "deny", approve: "ask for approval of", allow: "let through" }[action];
  return [`rule ${index + 1}: ${verb} ${tools.join(", ")}`, when && `when ${describeCondition(when)}`,
    unless && `unless ${describeCondition(unless)}`, others.length && `(${others.join("; ")})`].filter(Boolean).join(" ");
}

/** Every field of the schema is offered, and one that it lacks is kept. A rule that is left alone reads as it was given. */
function ruleRow(schema, root, stored) {
  const suggestions = h("datalist", { id: newId() });
  const names = new Set([...FIRST, ...FOR_APPROVAL, ...CONDITIONS, ...Object.keys(schema.properties)]);
  const parts = [...names].map((name) => [name, CONDITIONS.includes(name)
    ? conditionControl(stored?.[name], displayOf(`rules.*.${name}`), suggestions)
    : field(schema.properties[name], root, stored?.[name], `rules.*.${name}`)]);
  const controls = Object.fromEntries(parts);
  const needsApproval = () => controls.action.read() === "approve";
  function showApprovers() {
    for (const name of FOR_APPROVAL) controls[name].node.hidden = !needsApproval();
  }
  controls.action.input.addEventListener("input", showApprovers);
  showApprovers();

  const readFields = () => ({ ...readAll(parts), ...(!needsApproval() && Object.fromEntries(FOR_APPROVAL.map((name) => [name, null]))) });
  const pristine = readFields();
  function read() {
    const fields = readFields();
    return stored && same(fields, pristine) ? stored : { ...stored, ...fields };
  }
  const node = h("div.grid", parts.map(([, control]) => control.node), suggestions);
  return { nodes: node, control: { node, read, parts: () => parts, fail: controls.action.fail }, suggestions };
}

export function rulesControl(root, stored) {
  const schema = resolve(root.properties.rules.items, root);
  const { node, rows } = rowsOf(stored ?? [], (rule) => ruleRow(schema, root, rule), "rule", { ordered: true });
  const parts = () => rows().map((row, i) => [String(i), row.control]);
  const control = labelled({ node, parts, read: () => parts().map(([, rule]) => rule.read()) }, { ...displayOf("rules"), label: "" });
  /** Offers each rule the names of its tools' arguments. */
  function suggest(namesByRule) {
    rows().forEach((row, i) => fill(row.suggestions, namesByRule[i]?.map((value) => h("option", { value }))));
  }
  return { ...control, suggest, describeItem: describeRule };
}
