// What the editor asks before a write: whether to widen access, and what to do about someone else's edit.

import { overwrites } from "./differences.js";
import { h } from "./dom.js";
import { number, sentence } from "./format.js";
import { button, dialog, notice } from "./widgets.js";

/** `choices` are `[value, text, kind]`. Resolves to the chosen value, or to "" if the dialog is dismissed. */
function ask(title, content, choices) {
  return new Promise((resolve) => {
    const buttons = [["", "Keep editing"], ...choices].map(([value, text, kind]) => button(text, () => node.close(value), kind));
    buttons[0].autofocus = true; // so that a stray Enter agrees to nothing
    const node = dialog(title, content, h("div.row.end", buttons));
    node.addEventListener("close", () => resolve(node.returnValue));
  });
}

const bullets = (label, items) => h("ul.changes", { tabindex: 0, "aria-label": label }, items.map((item) => h("li", item)));

/** Whether to go ahead with a write, given the gateway's review of it. One that opens nothing needs no question. */
export async function acceptsReview({ widens, gains, more_gains: more, unmatched }, verb) {
  if (!widens && !unmatched.length) return true;
  const content = [
    unmatched.map((text) => notice("warn", text)),
    widens && [h("p", "Nothing has changed yet. If you go on, this applies at once:"), bullets("What becomes allowed", gains.map(sentence))],
    more > 0 && h("p.muted", `And ${number(more)} more.`),
  ];
  return (await ask(widens ? "This widens access" : "An approval would have no effect", content,
    [["yes", widens ? `Allow and ${verb.toLowerCase()}` : `${verb} anyway`, "primary"]])) === "yes";
}

/** Resolves to "merge", "discard" or "". `theirs` and `mine` come from `differences`. */
export function askAboutConflict(noun, theirs, mine) {
  const describeMine = (line) => [line.text, theirs.some((other) => overwrites(line, other)) && h("strong.error", " This replaces their change.")];
  return ask(`Someone else changed this ${noun}`, [
    h("p", "Nothing was saved, and your edit is still here."),
    h("h3", "Their changes"),
    theirs.length ? bullets("Their changes", theirs.map((line) => line.text)) : h("p.muted", "They do not show here; they may be to a secret."),
    h("h3", "Yours, on top of theirs"),
    mine.length ? bullets("Your changes", mine.map(describeMine)) : h("p.muted", "Nothing more would change."),
  ], [["discard", "Discard mine"], ["merge", "Save my changes on top", "primary"]]);
}
