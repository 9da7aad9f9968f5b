// Form controls made from JSON Schema, so a field that the gateway gains is offered without a change here.
// A control is {node, read(), input?, parts?(), label?, fail?(message), warn?(message)}. `parts` gives the [key, control] pairs in it.

import { fill, h, newId } from "./dom.js";
import { words } from "./format.js";
import { parse, pretty } from "./json.js";
import { displayOf } from "./labels.js";
import { button } from "./widgets.js";

/** Thrown by `read` once the control has shown what is wrong. */
export class InvalidInput extends Error {}

const emitInput = (node) => node.dispatchEvent(new Event("input", { bubbles: true }));

/** Follows references, and turns "this or null" into `nullable`. */
export function resolve(schema, root) {
  const { $ref, anyOf, ...own } = schema;
  if ($ref) return { ...resolve(root.$defs[$ref.split("/").pop()], root), ...own };
  if (!anyOf) return schema;
  const kinds = anyOf.filter((kind) => kind.type !== "null");
  return { ...(kinds.length === 1 && resolve(kinds[0], root)), ...own, nullable: kinds.length < anyOf.length };
}

/** Gives a control its label, its hint and a place for errors. */
export function labelled(control, { label, hint, wide }) {
  const [id, noteId] = [newId(), newId()];
  const error = h("p.error", { hidden: true });
  const warning = h("p.warning", { hidden: true });
  const notes = h("div.notes", { id: noteId }, error, warning, hint && h("p.hint", hint));
  const { input } = control;
  let node;
  if (input) {
    input.id = id;
    input.setAttribute("aria-describedby", noteId);
    const caption = h("label", { for: id }, label);
    node = input.type === "checkbox" ? h("div.field.check", input, caption, notes) : h("div.field", caption, input, notes);
    if (control.node !== input) {
      node.append(control.node);
      node.classList.add("whole");
    }
  } else node = h("div.field.whole", { role: "group", "aria-labelledby": id }, h("div.label", { id }, label), notes, control.node);
  if (wide) node.classList.add("whole");
  function fail(message) {
    addNote(error, message);
    input?.setAttribute("aria-invalid", "true");
  }
  control.fail = fail;
  return { ...control, node, label: label?.textContent ?? label, warn: (message) => addNote(warning, message) };
}

function addNote(note, message) {
  if (!note.textContent.includes(message)) note.append(note.textContent && " ", message);
  note.hidden = false;
}

export function textControl(value, { placeholder, blank = null, type = "text" } = {}) {
  const input = h("input", { type, value: String(value ?? ""), placeholder, spellcheck: "false", autocapitalize: "off",
    onfocus: () => input.value === "********" && input.select() });
  return { node: input, input, read: () => input.value.trim() || blank };
}

/** What is not a number goes as typed, and the gateway says what is wrong. */
function numberControl(value, placeholder) {
  const control = textControl(value, { placeholder });
  control.input.inputMode = "decimal";
  return { ...control, read: () => (/^-?\d+(\.\d+)?$/.test(control.read()) ? Number(control.read()) : control.read()) };
}

export function checkControl(value) {
  const input = h("input", { type: "checkbox", checked: value });
  return { node: input, input, read: () => input.checked };
}

export function selectControl(value, choices, names = {}) {
  const all = choices.includes(value) || value === undefined ? choices : [...choices, value];
  const input = h("select", all.map((choice) => h("option", { value: choice ?? "", selected: choice === value }, names[choice] ?? String(choice ?? "Not set"))));
  return { node: input, input, read: () => all[input.selectedIndex] };
}

function choicesControl(value, choices) {
  const boxes = choices.map((choice) => checkControl(value.includes(choice)));
  const node = h("div.row", boxes.map((box, i) => h("label.row.tight", box.input, words(choices[i]))));
  boxes.forEach((box, i) => (box.input.value = choices[i]));
  const set = (choice, isOn) => (boxes[choices.indexOf(choice)].input.checked = isOn);
  return { node, set, read: () => choices.filter((_, i) => boxes[i].read()) };
}

export function linesControl(value, placeholder) {
  const input = h("textarea", { rows: 2, value: value.join("\n"), placeholder, spellcheck: "false", autocapitalize: "off" });
  const read = () => input.value.split("\n").map((line) => line.trim()).filter(Boolean);
  return { node: input, input, read, write: (lines) => (input.value = lines.join("\n")) };
}

export function jsonControl(value, placeholder) {
  const isBlank = value === null || value === undefined || value.length === 0;
  const input = h("textarea.json", { rows: 4, value: isBlank ? "" : pretty(value), placeholder, spellcheck: "false", autocapitalize: "off" });
  const control = { node: input, input, read() {
    try {
      return input.value.trim() ? parse(input.value) : null;
    } catch (error) {
      control.fail(`This is not JSON: ${error.message}`);
      throw new InvalidInput();
    }
  } };
  return control;
}

/** Keys that the schema does not name are kept as they were. */
function objectControl(schema, root, value, fieldPath) {
  const parts = Object.entries(schema.properties).map(([key, inner]) => [key, field(inner, root, value?.[key], `${fieldPath}.${key}`)]);
  const grid = h("div.grid", parts.map(([, part]) => part.node));
  const read = () => Object.fromEntries(Object.entries({ ...value, ...readAll(parts) }).filter(([, v]) => v !== null));
  if (!schema.nullable) return { node: grid, read, parts: () => parts };
  const { input } = checkControl(Boolean(value));
  grid.hidden = !value;
  input.addEventListener("input", () => (grid.hidden = !input.checked));
  return { node: grid, input, read: () => (input.checked ? read() : null), parts: () => parts };
}

/** Rows that can be added and removed. `makeRow` gives an object with `nodes`. `ordered` rows are numbered, and can be moved. */
export function rowsOf(entries, makeRow, noun, { ordered = false } = {}) {
  const rowAt = new WeakMap();
  const body = h(ordered ? "div.stack.ordered" : "div.stack.tight");
  function changed(focused) {
    focused.focus();
    emitInput(body);
  }
  function add(entry) {
    const row = makeRow(entry);
    const remove = button("Remove", () => (node.remove(), changed(addButton)), "quiet", `Remove this ${noun}`);
    const up = ordered && button("Move up", () => (node.previousSibling?.before(node), changed(up)), "quiet", `Move this ${noun} up`);
    const node = ordered
      ? h("div.entry", h("div.row.tight", h("h3", words(noun)), up, remove), h("div", row.nodes))
      : h("div.entry", h("div", row.nodes), remove);
    rowAt.set(node, row);
    body.append(node);
    return node;
  }
  entries.forEach(add);
  const addButton = button(`Add ${noun}`, () => add().querySelector("input, select, textarea").focus(), "small");
  return { node: h("div.stack.tight", body, h("div", addButton)), rows: () => [...body.children].map((node) => rowAt.get(node)) };
}

function mapControl(schema, root, value, fieldPath, { noun = "entry", keyLabel = "Name" }) {
  const { node, rows } = rowsOf(Object.entries(value ?? {}), ([name, inner] = []) => {
    const key = labelled(textControl(name, { blank: "" }), { label: keyLabel });
    const bare = controlFor(schema.additionalProperties, root, inner, `${fieldPath}.*`, {});
    const control = bare.input ? labelled(bare, { label: "Value" }) : { ...bare, fail: key.fail };
    return { key, control, nodes: h(bare.input ? "div.grid" : "div.stack", key.node, control.node) };
  }, noun);
  const used = () => rows().filter((row) => row.key.read() || !row.control.input || row.control.read());
  const parts = () => used().map((row) => [row.key.read(), row.control]);
  return { node, parts, read() {
    const seen = new Set();
    for (const { key } of used()) {
      if (!key.read() || seen.has(key.read())) {
        key.fail(key.read() ? "This name is used twice." : "Give a name.");
        throw new InvalidInput();
      }
      seen.add(key.read());
    }
    return readAll(parts());
  } };
}

function listControl(schema, root, value, fieldPath, { noun = "entry" }) {
  const { node, rows } = rowsOf(value ?? [], (inner) => {
    const control = controlFor(schema.items, root, inner, `${fieldPath}.*`, {});
    return { control, nodes: control.node };
  }, noun);
  const parts = () => rows().map((row, i) => [String(i), row.control]);
  return { node, parts, read: () => parts().map(([, control]) => control.read()) };
}

function controlFor(unresolved, root, given, fieldPath, display) {
  const schema = resolve(unresolved, root);
  const value = given === undefined ? schema.default : given;
  const choices = schema.enum ?? (schema.const && [schema.const]) ?? (schema.type === "boolean" && schema.nullable && [true, false]);
  if (choices) {
    const offered = choices.filter((choice) => !display.fileOnly?.includes(choice));
    return selectControl(value, schema.nullable ? [null, ...offered] : offered, display.names);
  }
  switch (schema.type) {
    case "boolean":
      return typeof value === "string" ? textControl(value) : checkControl(value ?? false);
    case "integer":
    case "number":
      return numberControl(value, String(schema.default ?? "None"));
    case "string":
      return textControl(value, { placeholder: display.placeholder, blank: schema.default === "" ? "" : null });
    case "array": {
      const inner = resolve(schema.items ?? {}, root);
      if (inner.enum) return choicesControl(value ?? [], inner.enum);
      if (inner.type === "string") {
        const lines = linesControl(value ?? [], display.placeholder);
        // An optional list that is left blank is not set. One that was saved as empty stays so.
        return schema.nullable && value?.length !== 0 ? { ...lines, read: () => (lines.read().length ? lines.read() : null) } : lines;
      }
      if (inner.properties && display.noun) return listControl(schema, root, value, fieldPath, display);
      break;
    }
    case "object":
      if (schema.properties) return objectControl(schema, root, value, fieldPath);
      if (schema.additionalProperties?.constructor === Object) return mapControl(schema, root, value, fieldPath, display);
  }
  return jsonControl(value, display.placeholder);
}

/** The labelled control for a schema. `fieldPath` is its dotted path, under which `LABELS` may describe it. */
export function field(schema, root, value, fieldPath, overrides) {
  const display = { ...displayOf(fieldPath), ...overrides };
  const control = controlFor(schema, root, value, fieldPath, display);
  return labelled(control, { wide: control.input?.matches(".json"), ...display });
}

export const readAll = (parts) => Object.fromEntries(parts.map(([key, control]) => [key, control.read()]));

export function clearErrors(node) {
  for (const error of node.querySelectorAll("p.error")) fill(error).hidden = true;
  for (const input of node.querySelectorAll("[aria-invalid]")) input.removeAttribute("aria-invalid");
}

export function revealErrors(node) {
  const shown = [...node.querySelectorAll("p.error:not([hidden])")];
  for (const error of shown) error.closest("details")?.setAttribute("open", "");
  shown[0]?.closest(".field").querySelector("input, select, textarea")?.focus();
  shown[0]?.scrollIntoView({ block: "center" });
}
