import * as api from "../api.js";
import { finishWithTest } from "../connection-test.js";
import { clearErrors, labelled } from "../controls.js";
import { fill, h } from "../dom.js";
import { Editor } from "../editor.js";
import { count, sentence } from "../format.js";
import { card, whileBusy } from "../widgets.js";
import { operationsControl } from "./operation-list.js";
import { accountField, limitSections } from "./server-form.js";

const MAX_DOCUMENT_BYTES = 32 * 1024 * 1024;

export async function apiForm(page, item) {
  const editor = new Editor(page, { schema: await api.schemaOf("apis"), item, collection: "/apis", listPage: "#/servers", noun: "API", initial: { enabled: true } });
  editor.pageOf = (saved) => api.path`#/apis/${saved.name}`;
  const policy = editor.collapsible("Policy", "Approver, opt-ins, tags and labels", editor.fields("approver", "approvers", "tags", "labels", "allow"));
  const operations = operationsControl(editor);
  const upload = documentControl(item, (stored) => {
    editor.control("base_url").input.placeholder = stored.base_url ?? "";
    operations.offer(stored.operations);
    fillBaseUrl();
  });
  let filled = "";
  /** Headers go only to a stated address, so the document's is put in as soon as there is one. */
  function fillBaseUrl() {
    const { input } = editor.control("base_url");
    const hasHeaders = [...editor.control("headers").node.querySelectorAll("input")].some((box) => box.value);
    if (hasHeaders && input.value === filled && /^https?:[^*]*$/.test(input.placeholder)) input.value = filled = input.placeholder;
  }
  if (item) operations.offer(await api.items(api.path`/apis/${item.name}/operations`).catch((error) => (upload.fail(sentence(error.message)), [])));
  const node = finishWithTest(editor, "/test-api-connection", [
    editor.section("API", editor.name("The prefix of its tools: a-z, 0-9, _ and -."), editor.fields("description"), editor.add("document", upload),
      editor.fields("base_url", "headers"), accountField(editor), editor.fields("enabled", "allow_insecure_http")),
    card(null, editor.add("operations", operations)),
    policy,
    editor.collapsible("Network and trust", "OAuth, certificates and proxy", editor.fields("oauth", "ca_file", "client_cert", "client_key", "proxy")),
    limitSections(editor),
  ]);
  editor.control("headers").node.addEventListener("input", fillBaseUrl);
  return node;
}

function documentControl(item, onStored) {
  let reference = item?.document ?? null;
  const state = h("span", item ? (item.source === "file" ? item.document : "Choose a file to replace the stored one.") : "OpenAPI 3 or Swagger 2.0, as JSON or YAML.");
  const input = h("input", { type: "file", accept: ".json,.yaml,.yml", onchange: () => whileBusy(input, store) });
  const control = labelled({ node: input, input, read: () => reference }, { label: "Document", hint: state, wide: true });
  async function store() {
    const [file] = input.files;
    if (!file) return;
    clearErrors(control.node);
    try {
      if (file.size > MAX_DOCUMENT_BYTES) throw new Error("a document can have at most 32 MiB");
      const stored = await api.post("/documents", { filename: file.name, content: await file.text() });
      reference = stored.document;
      fill(state, `${stored.title || file.name}: ${count(stored.operations.length, "operation")}.`);
      onStored(stored);
    } catch (error) {
      input.value = "";
      control.fail(sentence(Object.values(error.fields ?? {})[0] ?? error.message));
    }
  }
  return control;
}
