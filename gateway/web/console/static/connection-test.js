// Test connection, in the form of a server or an API.

import * as api from "./api.js";
import { fill, h } from "./dom.js";
import { count, sentence } from "./format.js";
import { same } from "./json.js";
import { button, notice } from "./widgets.js";

const NAMED_TOOLS = 8;

export function explainFailure({ reason, needs_account: needsAccount }) {
  if (needsAccount) return notice("info", sentence(reason));
  return notice("bad", h("strong", "The connection failed. "), sentence(reason),
    reason.includes("HTTP 401") && " If it has a browser login, choose that under Account in the server's settings.");
}

function explainSuccess({ tools, note }) {
  const names = tools.slice(0, NAMED_TOOLS).map((tool) => tool.name).join(", ") + (tools.length > NAMED_TOOLS ? ", …" : "");
  if (note) return notice("info", sentence(note), ` It would have ${count(tools.length, "tool")}.`);
  return notice("good", h("strong", `Found ${count(tools.length, "tool")}. `), names);
}

/** Finishes the editor's form with a Test connection button, which posts to `route` what Save would send. */
export function finishWithTest(editor, route, sections) {
  const { item } = editor;
  let verdict;
  let edits = 0;

  function request() {
    // A new one goes without its name, so that nothing stored under that name is used.
    if (!item) return { ...editor.allValues(), name: undefined };
    const changes = Object.entries(editor.read()).filter(([name, value]) => !same(value, pristine[name]));
    return { ...Object.fromEntries(changes), name: item.name };
  }

  const node = editor.finish(sections, button("Test connection", () => editor.attempt(async () => {
    const editsBefore = edits;
    const probe = await api.post(route, request());
    if (edits === editsBefore) fill(editor.messages, (verdict = probe.ok ? explainSuccess(probe) : explainFailure(probe)));
  })));
  const pristine = editor.read();
  // A verdict is about the settings that were tested.
  node.addEventListener("input", () => {
    edits++;
    verdict?.remove();
  });
  return node;
}
