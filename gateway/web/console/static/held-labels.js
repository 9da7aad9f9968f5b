// The labels that a caller holds for what they have read: a person's own, and any holder's on the Labels page.

import * as api from "./api.js";
import { fill, h } from "./dom.js";
import { button, card, confirmed, muted, table, time, toast } from "./widgets.js";

const EFFECT = "Rules that name it stop applying. A model that still remembers what it read could then act on it, so close those conversations first.";

const describeSource = ({ source, at }) =>
  h("div", h("code", source), !source.includes(".") && " (a prompt, resource or message)", " ", muted(time(at)));

/** `route` clears one of them. Without it there are no buttons. */
export function labelTable(labels, whose, route, refresh) {
  const clear = (label) => async () => {
    if (!(await confirmed(`Clear ${label} for ${whose}?`, EFFECT, "Clear"))) return;
    const { items: left } = await api.post(route, { label });
    if (left.some((held) => held.label === label)) toast(`More ${label} content was read meanwhile, so the label stays.`, "bad");
    else toast(`Cleared ${label}.`);
    await refresh();
  };
  return table([
    ["Label", (held) => h("code", held.label)],
    ["Read from", (held) => held.sources.map(describeSource)],
    ["Ends", (held) => time(held.expires_at), "wide.nowrap"],
    route && ["", ({ label }) => button("Clear", clear(label), "quiet.small.danger", `Clear ${label} for ${whose}`), "num"],
  ].filter(Boolean), labels);
}

/** A section of My access. It shows only while one holds a label. */
export async function ownLabels({ page, me }) {
  const node = card(null);
  await page.live(5000, () => api.items("/me/labels"), (labels) => {
    fill(node, h("h2", "Labels"), h("p.muted", "Your clients have read content with these labels. Until they end, some of your calls may need approval or be denied."),
      labelTable(labels, me.name, "/me/labels/clear", page.refresh)).hidden = labels.length === 0;
  });
  return node;
}
