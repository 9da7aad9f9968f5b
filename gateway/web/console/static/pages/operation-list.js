// The list in an API's form where its operations are ticked.

import { field, labelled, resolve } from "../controls.js";
import { fill, h } from "../dom.js";
import { number, words } from "../format.js";
import { isExact } from "../glob.js";
import { same } from "../json.js";
import { isRead, OperationTicks } from "../operations.js";
import { badge, button, dialog, filtered, list, muted, tag } from "../widgets.js";

const isUsable = (operation) => Boolean(operation.operation_id) && (operation.supported || operation.needs?.length > 0 || operation.entryOnly);

function noteOn({ operation_id: id, entryOnly, needs, supported, reason }) {
  if (entryOnly) return isExact(id) ? "Not in this document." : "A pattern: it covers the matching operations that have no entry of their own.";
  return needs?.length ? `Ticking it opts in to: ${needs.map(words).join(", ").toLowerCase()}.` : !supported && reason;
}

export function operationsControl(editor) {
  const optIns = editor.control("allow");
  const ticks = new OperationTicks(editor.values.operations ?? {}, optIns);
  const tally = h("span");
  let offered = [];
  let updates = [];

  /** In place, so that scrolling and focus stay. Ticking a pattern or an opt-in changes other rows too. */
  function refresh() {
    for (const update of updates) update();
    const operations = offered.filter((operation) => !operation.entryOnly);
    fill(tally, offered.length
      ? [`${number(operations.filter(ticks.isOn).length)} of ${number(operations.length)} ticked.`, h("br"), "A write needs a person's approval for each call."]
      : "Upload a document to see its operations.");
  }

  function set(operations, isOn) {
    ticks.set(operations, isOn);
    refresh();
  }

  function configure(operation) {
    const { schema } = editor;
    const settings = field(resolve(schema.properties.operations, schema).additionalProperties, schema, ticks.policyOf(operation), "operations.*", { label: "" });
    const pristine = settings.read();
    const node = dialog(operation.operation_id, h("fieldset", { disabled: editor.readOnly }, settings.node), h("div.row.end", button("Done", () => {
      if (!same(settings.read(), pristine)) ticks.configure(operation, settings.read());
      node.close();
      refresh();
    }, "primary")));
  }

  function row(operation) {
    const extras = h("span.verdict");
    const box = h("input", { type: "checkbox", onchange: () => set([operation], box.checked) });
    const options = button("Options", () => configure(operation), "quiet.small", `Options of ${operation.operation_id}`);
    const remove = button("Remove", () => {
      ticks.remove(operation);
      offer(offered.filter((other) => !other.entryOnly));
    }, "quiet.small", `Remove ${operation.operation_id}`);
    function update() {
      const exception = ticks.exceptedBy(operation);
      box.checked = ticks.isOn(operation);
      box.disabled = editor.readOnly || !(box.checked || (isUsable(operation) && !exception));
      fill(extras, box.checked ? [ticks.policyOf(operation).approval && badge("pending", "Needs approval"), options]
        : [exception && h("span.small.error", `switched off by ${exception}`), operation.entryOnly && !editor.readOnly && remove]);
    }
    updates.push(update);
    update();
    return h("div.pick.steady", h("label", box, tag(operation.entryOnly ? "–" : operation.method.toUpperCase()),
      h("span", h("code", operation.operation_id), " ", muted(operation.path), h("div.muted.small", [operation.summary, noteOn(operation)].filter(Boolean).join(" · ")))), extras);
  }

  const rows = filtered("Filter operations", (o) => `${o.operation_id} ${o.method} ${o.path} ${o.summary ?? ""}`, (found) => {
    updates = [];
    const reads = () => found.filter((o) => isRead(o) && o.supported && !ticks.exceptedBy(o));
    // A pattern also covers operations that the filter hides.
    const tickable = found.filter((o) => o.operation_id && (found.length === offered.length || !o.entryOnly));
    return found.length > 0 && h("div.stack.tight",
      !editor.readOnly && h("div.row", button("Tick these reads", () => set(reads(), true), "small"), button("Untick these", () => set(tickable, false), "small")),
      list(found, row));
  });

  function offer(operations) {
    rows.show((offered = ticks.offer(operations)));
    refresh();
  }
  offer([]);
  optIns.node.addEventListener("input", refresh);
  return { ...labelled({ node: rows.node, read: () => ticks.read() }, { label: h("h2", "Operations"), hint: tally }), offer };
}
