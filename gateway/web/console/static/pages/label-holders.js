import * as api from "../api.js";
import { debounce, fill, h } from "../dom.js";
import { labelTable } from "../held-labels.js";
import { card, empty, heading } from "../widgets.js";

const MOST_SHOWN = 50;
const NOBODY = "Give a server or a tool labels, such as untrusted. Whoever reads from it then appears here, and a key group's rules can hold back what they send.";

export default async function labelHolders(page) {
  const search = h("input.filter", { type: "search", value: page.query.search, maxlength: 320, placeholder: "Search by name", "aria-label": "Search by name",
    oninput: debounce(() => {
      page.remember(api.withQuery("#/labels", { search: search.value.trim() }));
      page.refresh();
    }, 250) });
  const results = h("div.stack");

  async function load() {
    const query = { search: search.value.trim(), limit: MOST_SHOWN };
    return { query, ...(await api.get("/labels", query)) };
  }

  const draw = ({ id, name, labels }) => card(name, labelTable(labels, name, api.isAdmin() && api.path`/labels/${id}/clear`, page.refresh));
  await page.live(5000, load, ({ query, items }) =>
    fill(results, items.length ? items.map(draw) : query.search ? empty("Nobody matches", "") : empty("Nobody holds a label", NOBODY),
      items.length === MOST_SHOWN && h("p.muted", `These are the latest ${MOST_SHOWN}. Search to find another.`)));
  return [heading("Labels", { lead: "The keys and people who have lately read labelled content, newest first." }), h("div.row", search), results];
}
