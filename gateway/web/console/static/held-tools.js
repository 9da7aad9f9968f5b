// The tools that pinning holds back, to read and accept.
//
// A card never moves or changes while one is left to decide, so a click accepts only what was read.

import * as api from "./api.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { badge, button, card, diff, empty, notice, toast } from "./widgets.js";
import { wordDiff } from "./word-diff.js";

const identity = ({ tool, digest }) => `${digest} ${tool}`;
const INSTRUCTIONS = "@instructions";

export async function heldTools(page, route) {
  const [cards, footer] = [h("div.stack"), h("div.stack")];
  // Each card's change and the place of its button. `isHeld` ends with a decision, and `isGone` once the gateway says so.
  let shown = [];
  let latest = [];

  function show() {
    shown = latest.map((change) => ({ change, slot: h("div.verdict"), isHeld: true }));
    fill(cards, shown.map((entry) => {
      const { change, slot } = entry;
      fill(slot, api.isAdmin() && button("Accept", () => accept([entry]), "primary", `Accept ${change.tool}`));
      return card(null, h("div.held", h("div.row", h("h2", change.tool === INSTRUCTIONS ? "The server's instructions" : h("code", change.tool)), badge(change.change)), slot),
        change.change === "new" ? h("div.in-full", diff(change.diff)) : wordDiff(change.diff));
    }));
    drawFooter();
  }

  function settle(entry, state, text) {
    entry.isHeld = false;
    fill(entry.slot, badge(state, text));
  }

  async function accept(entries) {
    try {
      await api.post(`${route}/tool-changes/accept`, { digests: Object.fromEntries(entries.map(({ change }) => [change.tool, change.digest])) });
      for (const entry of entries) settle(entry, "approved", "Accepted");
      toast(`Accepted ${entries.length === 1 ? entries[0].change.tool : count(entries.length, "tool")}.`);
      drawFooter();
    } finally {
      await page.refresh();
    }
  }

  function drawFooter() {
    const held = shown.filter((entry) => entry.isHeld);
    const known = new Set(shown.filter((entry) => !entry.isGone).map(({ change }) => identity(change)));
    const unseen = latest.filter((change) => !known.has(identity(change)));
    fill(footer,
      api.isAdmin() && held.length > 0 && shown.length > 1 && h("div.row.end",
        h("span.muted", "Accepts exactly the definitions above."), button(`Accept all (${held.length})`, () => accept(held), "primary")),
      unseen.length > 0 && notice("warn", h("div.row.spread", `${count(unseen.length, "tool")} changed since this page was drawn.`, button("Show the latest", show, "small"))),
      !held.length && !unseen.length && empty("Nothing is held back", "Every tool matches its pinned definition."));
  }

  await page.live(2500, () => api.items(`${route}/tool-changes`), (changes) => {
    latest = changes;
    if (!shown.length) return show();
    const current = new Set(changes.map(identity));
    for (const entry of shown.filter(({ change }) => !current.has(identity(change)))) {
      entry.isGone = true;
      if (entry.isHeld) settle(entry, "expired", changes.some(({ tool }) => tool === entry.change.tool) ? "Changed again" : "No longer held");
    }
    drawFooter();
  });
  return [cards, footer];
}
