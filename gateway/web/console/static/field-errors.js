// Puts the gateway's errors beside their controls, in the words on the screen. The gateway words them for the config file.

import { InvalidInput } from "./controls.js";
import { fill } from "./dom.js";
import { sentence, words } from "./format.js";
import { displayOf, LABELS } from "./labels.js";

// Advice that only helps with YAML, and what to say in a form.
const REWRITES = [
  [/\. (add `\w+:` with its value|give it one, or remove the line|write each header as .*|list its `operations` there)$/, ""],
  [/its own list item(, like \[.*\])?/, "its own line"],
  [/`env`, `none`/, "env, none"],
  [/` to the operations/, "` on the operations"],
  [/^\w+ should have at least 1 item.*|^has no value/, "is required"],
  [/ beside it/, ""],
  [/add (\w+) to the API's `allow`/g, (_, optIn) => `tick “${words(optIn)}” under \`allow\``],
  [/\b(?:add|write|set) (?=`\w+: |connection_type: )/g, "set "],
];
// Quoted text is the user's own, and stays. The rest are `field: value`, `field`, and field_name.
const REFERENCE = /(?<!\w)'[^']*'|"[^"]*"|`(\w+)(?:: ([^`]+))?`|(?<![\w./-])([a-z]+(?:_[a-z]+)+)(?:: (\w+_\w+))?(?![\w/-]|\.\w)/g;
const PREDICATE = /^(is|has|holds|must|takes|conflicts|checks|cannot) /;

/** How a field of this name is shown, wherever it is in the form. */
function displayNamed(name, parts) {
  const paths = [...Object.keys(LABELS), ...parts.map(([key]) => key)];
  const fieldPath = paths.includes(name) ? name : paths.find((path) => path.endsWith(`.${name}`));
  return fieldPath && displayOf(fieldPath);
}

function inFormWords(message, parts) {
  const rewritten = REWRITES.reduce((text, [pattern, replacement]) => text.replace(pattern, replacement), message);
  return rewritten.replace(REFERENCE, (whole, quotedName, quotedValue, bareName, bareValue) => {
    const [name, value] = [quotedName ?? bareName, quotedValue ?? bareValue];
    const display = name && displayNamed(name, parts);
    if (display) return `“${display.label}”${value ? ` to “${display.names?.[value] ?? { true: "on", false: "off" }[value] ?? value}”` : ""}`;
    const choice = bareName && Object.values(LABELS).find(({ names }) => names?.[bareName]);
    return choice ? `“${choice.names[bareName]}”` : whole;
  }).replace(/\. [a-z]+(?= )/g, (start) => `. ${words(start.slice(2))}`);
}

/** A sentence about the value at `path`, which is dotted and lies under the control with this label. */
function about(label, path, message, parts) {
  const steps = path.split(".").filter((step) => step && !/^\d+$/.test(step));
  const subject = steps.map((step) => displayNamed(step, parts)?.label || step).join(" › ");
  if (PREDICATE.test(message) && (subject || label)) return `${subject || label} ${message.replace(/[^.?!]$/, "$&.")}`;
  return subject ? `${subject}: ${sentence(message)}` : sentence(message);
}

/** The innermost shown control that a dotted path leads to, and the rest of the path. Keys may hold dots themselves. */
function controlAt(parts, path) {
  const leads = ([key]) => path === key || path.startsWith(`${key}.`);
  const [key, control] = parts.filter(leads).sort(([a], [b]) => b.length - a.length)[0] ?? [];
  if (!control) return undefined;
  const rest = path.slice(key.length + 1);
  return controlAt(control.parts?.() ?? [], rest) ?? (control.fail && !control.node.hidden ? { control, rest } : undefined);
}

const dotted = (field) => field.replace(/\[(\d+)\]/g, ".$1");

/** Puts an error's messages beside their fields, and returns the text of those that have none. */
export function placeErrors(parts, error) {
  if (error instanceof InvalidInput) return "";
  const entries = Object.entries(error.fields ?? {});
  const unplaced = entries.map(([field, message]) => {
    const { control, rest = dotted(field) } = controlAt(parts, dotted(field)) ?? {};
    const text = about(control?.label, rest, inFormWords(message, parts), parts);
    control?.fail(text);
    return !control && text;
  });
  return entries.length ? unplaced.filter(Boolean).join(" ") : error.message;
}

/** Replaces a form's warnings, each given as `{field, message}`. They do not prevent a save. */
export function placeWarnings(node, parts, warnings) {
  for (const note of node.querySelectorAll("p.warning")) fill(note).hidden = true;
  for (const { field, message } of warnings) controlAt(parts, dotted(field))?.control.warn(message);
}
