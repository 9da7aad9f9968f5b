// A rule's `when` or `unless`: rows such as "branch is main", or JSON for a schema that rows cannot say.

import { InvalidInput, jsonControl, labelled, linesControl, rowsOf, selectControl, textControl } from "./controls.js";
import { fill, h } from "./dom.js";
import { isObject, same } from "./json.js";
import { button } from "./widgets.js";

const NOT_A_REGEX = "A regular expression here is not usable. Close every bracket, put \\ before a special character, and use no lookaround or backreference.";

const isLine = (value) => typeof value === "string" && /^\S(.*\S)?$/.test(value);
const KINDS = {
  text: { fits: isLine, control: (value) => textControl(value) },
  lines: { fits: (value) => Array.isArray(value) && value.length > 0 && value.every(isLine), control: (value) => linesControl(value ?? [], "One to a line") },
  number: { fits: (value) => typeof value === "number" && Math.abs(value) <= Number.MAX_SAFE_INTEGER, control: (value) => textControl(value) },
};
// Each has the keywords that lead to its value in the argument's schema, and the kind of that value or a fixed one.
const TESTS = {
  "is the text": { keywords: ["const"], kind: "text" },
  "is not the text": { keywords: ["not", "const"], kind: "text" },
  "is one of": { keywords: ["enum"], kind: "lines" },
  "is none of": { keywords: ["not", "enum"], kind: "lines" },
  "matches the regex": { keywords: ["pattern"], kind: "text" },
  "is the number": { keywords: ["const"], kind: "number" },
  "is at most": { keywords: ["maximum"], kind: "number" },
  "is at least": { keywords: ["minimum"], kind: "number" },
  "is less than": { keywords: ["exclusiveMaximum"], kind: "number" },
  "is more than": { keywords: ["exclusiveMinimum"], kind: "number" },
  "length is at most": { keywords: ["maxLength"], kind: "number" },
  "item count is at most": { keywords: ["maxItems"], kind: "number" },
  "is true": { keywords: ["const"], fixed: true },
  "is false": { keywords: ["const"], fixed: false },
  "is given": {},
};

function toSchema(rows) {
  const properties = new Map();
  const required = [];
  for (const { argument, test, value } of rows) {
    const { keywords, fixed } = TESTS[test];
    if (!keywords) required.push(argument);
    else properties.set(argument, { ...properties.get(argument), ...keywords.reduceRight((inner, keyword) => ({ [keyword]: inner }), fixed ?? value) });
  }
  return rows.length ? { ...(properties.size && { properties: Object.fromEntries(properties) }), ...(required.length && { required }) } : null;
}

/** Undefined unless the rows give exactly this schema back. */
function toRows(schema) {
  const rows = Object.entries(schema?.properties ?? {}).flatMap(([argument, inner]) =>
    Object.entries(TESTS).flatMap(([test, { keywords, kind, fixed }]) => {
      const value = keywords?.reduce((node, keyword) => (isObject(node) ? node[keyword] : undefined), inner);
      return value !== undefined && (kind ? KINDS[kind].fits(value) : value === fixed) ? [{ argument, test, value }] : [];
    }));
  if (Array.isArray(schema?.required)) rows.push(...schema.required.map((argument) => ({ argument, test: "is given" })));
  return rows.every(({ argument }) => isLine(argument)) && same(toSchema(rows), schema ?? null) ? rows : undefined;
}

export function describeCondition(schema) {
  const describe = ({ argument, test, value }) => `${argument} ${test} ${TESTS[test].kind ? [value].flat().join(", ") : ""}`.trim();
  return toRows(schema)?.map(describe).join(" and ") ?? `the arguments fit ${JSON.stringify(schema)}`;
}

function refuse(control, message) {
  control.fail(message);
  throw new InvalidInput();
}

function conditionRow({ argument: name, test: chosen, value: given } = {}, suggestions) {
  const argument = labelled(textControl(name), { label: "Argument" });
  argument.input.setAttribute("list", suggestions.id);
  const test = labelled(selectControl(chosen, Object.keys(TESTS)), { label: "Test" });
  const slot = h("div");
  let kind, value;
  function showValue(initial) {
    ({ kind } = TESTS[test.read()]);
    value = kind && labelled(KINDS[kind].control(initial), { label: "Value" });
    fill(slot, value?.node);
  }
  // What was typed stays, as far as the new test can hold it.
  test.input.addEventListener("input", () => {
    const typed = [value?.read() ?? []].flat();
    showValue(TESTS[test.read()].kind === "lines" ? typed : typed[0]);
  });
  showValue(given);

  function readValue() {
    const typed = value.read();
    if (!typed?.length) refuse(value, "Value is required.");
    if (kind !== "number") return typed;
    const isCount = /Length|Items/.test(TESTS[test.read()].keywords[0]);
    if (!(isCount ? /^\d+$/ : /^-?\d+(\.\d+)?(e[+-]?\d+)?$/).test(typed)) refuse(value, `Value must be a ${isCount ? "whole " : ""}number.`);
    if (Math.abs(typed) > Number.MAX_SAFE_INTEGER) refuse(value, "Value is too large to keep exactly here. Choose “Edit as JSON Schema”.");
    return Number(typed);
  }
  const read = () => ({ argument: argument.read() ?? refuse(argument, "Argument is required."), test: test.read(), value: kind && readValue() });
  return { nodes: h("div.condition", argument.node, test.node, slot), read, test };
}

function rowsControl(initial, suggestions) {
  const { node, rows } = rowsOf(initial, (row) => conditionRow(row, suggestions), "condition");
  return { node, rows, read() {
    const seen = new Set();
    return toSchema(rows().map((row) => {
      const found = row.read();
      const place = JSON.stringify([found.argument, TESTS[found.test].keywords?.[0]]);
      if (seen.has(place)) refuse(row.test, `${found.argument} already has a test of this kind. For several values, choose “is one of” or “is none of”.`);
      seen.add(place);
      return found;
    }));
  } };
}

/** `suggestions` is a datalist of argument names. */
export function conditionControl(schema, display, suggestions) {
  const body = h("div");
  const toggle = button("", switchView, "quiet.small");
  let inner;
  function show(value, rows) {
    inner = rows ? rowsControl(rows, suggestions) : labelled(jsonControl(value), { label: "JSON Schema" });
    toggle.textContent = rows ? "Edit as JSON Schema" : "Edit as conditions";
    fill(body, inner.node);
  }
  function switchView() {
    try {
      const value = inner.read();
      const rows = !inner.rows && toRows(value);
      if (rows === undefined) refuse(inner, "Conditions cannot say all that this schema does, so it stays as JSON.");
      show(value, rows);
    } catch (error) {
      if (!(error instanceof InvalidInput)) throw error;
    }
  }
  show(schema, toRows(schema));
  const control = labelled({ node: h("div.conditions", body, toggle), read: () => inner.read() }, display);
  // All else about rows is checked above, so the gateway can only object to a regular expression.
  const fail = (message) => control.fail(inner.rows ? NOT_A_REGEX : message);
  return { ...control, fail };
}
