import * as api from "../api.js";
import { finishWithTest } from "../connection-test.js";
import { field, jsonControl, labelled, revealErrors, InvalidInput } from "../controls.js";
import { credentialControl } from "../credential.js";
import { fill, h } from "../dom.js";
import { Editor } from "../editor.js";
import { parse } from "../json.js";
import { button } from "../widgets.js";

const STDIO_FIELDS = ["command", "args", "env", "cwd", "max_processes"];
const text = { type: "string" };
const SPEC = { type: "object", properties: {
  title: text,
  version: text,
  operations: { type: "array", items: { type: "object", properties: {
    operation_id: text, method: { enum: ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"] }, path: text, description: text, parameters_schema: {},
  } } },
} };

export const accountField = (editor) => editor.add("credential", credentialControl(editor.schema, editor.values.credential));

/** The sections that servers and APIs share. */
export const limitSections = (editor) => [
  editor.collapsible("Limits", "Time, size, concurrency and rate",
    editor.fields("timeout_secs", "idle_timeout_secs", "max_result_bytes", "max_schema_bytes", "max_concurrency", "priority", "rate_limit")),
  editor.collapsible("Health", "Health check and circuit breaker", editor.fields("health_check", "circuit_breaker")),
];

export async function serverForm(page, item) {
  const editor = new Editor(page, { schema: await api.schemaOf("servers"), item, collection: "/mcp-servers", listPage: "#/servers", noun: "server" });
  const isProgram = item?.transport === "stdio";
  editor.skip(...STDIO_FIELDS, "endpoint");
  const connection = editor.section("Connection", editor.name("The prefix of its tools: a-z, 0-9, _ and -."),
    editor.fields("description", ...(isProgram ? STDIO_FIELDS : ["endpoint"]), "auth_header"), accountField(editor),
    editor.fields("connection_type", "transport", "enabled"));

  const kind = editor.control("connection_type");
  const isBridge = () => kind.read() === "rest_bridge";
  const spec = editor.section("REST spec", editor.add("extra_config", specControl(item?.extra_config, isBridge)));
  const showSpec = () => (spec.hidden = !isBridge());
  kind.input.addEventListener("input", showSpec);
  showSpec();

  return finishWithTest(editor, "/test-connection", [
    connection,
    spec,
    editor.collapsible("Tools", "Tags, labels, overrides, approvals and pinning", editor.fields("tags", "labels", "defer_loading", "approve_writes", "pin_tools", "tools")),
    editor.collapsible("Headers and trust", "Further credentials, certificates and proxy", editor.fields("extra_headers", "oauth", "forward_headers", "ca_file", "client_cert", "client_key", "proxy", "allow_url_elicitation")),
    limitSections(editor),
  ]);
}

/** A REST bridge's spec, as rows of operations or as JSON to paste. */
function specControl(stored, isUsed) {
  const body = h("div");
  let inner, isJson;
  function show(value, asJson) {
    const fitsRows = value?.constructor === Object && Array.isArray(value.operations) && value.operations.every((o) => o?.constructor === Object);
    isJson = asJson || !fitsRows;
    inner = isJson ? labelled(jsonControl(value), { label: "Spec (JSON)" }) : field(SPEC, SPEC, value, "spec", { label: "" });
    fill(body, inner.node);
    toggle.textContent = isJson ? "Edit as a form" : "Edit as JSON";
  }
  const toggle = button("", () => {
    try {
      show(inner.read() ?? { operations: [] }, !isJson);
    } catch (error) {
      if (!(error instanceof InvalidInput)) throw error;
      revealErrors(body);
    }
  }, "small");
  show(unpacked(stored) ?? { operations: [{}] }, false);
  return {
    node: h("div.whole.stack", body, h("div", toggle)),
    read: () => (isUsed() ? inner.read() : null),
    parts: () => inner.parts?.(),
    fail: (message) => inner.fail(message),
  };
}

/** A spec may be stored as a JSON string. One that a variable fills in stays a string. */
function unpacked(spec) {
  try {
    return typeof spec === "string" ? parse(spec) : spec;
  } catch {
    return spec;
  }
}
