import { fill, h, newId, withState } from "./dom.js";
import { fromNow, moment, number, sentence, words } from "./format.js";
import { guardLastPress } from "./repeats.js";

const TONES = {
  good: ["healthy", "active", "ok", "succeeded", "closed", "approved", "allow"],
  warn: ["starting", "pending", "half_open", "paused", "approval_pending", "rate_limited", "claimed", "input_required", "approve", "changed", "new", "no_key_group"],
  plain: ["deferred", "disabled", "expired", "voided", "revoked", "rejected", "cancelled", "signed_out", "checked", "unchecked"],
  alarm: ["unknown", "outcome_unknown"],
};
const STATE_NAMES = { ok: "OK", unchecked: "Not checked", unknown: "Outcome unknown", claimed: "Running", rpc_error: "RPC error" };
const PAGE_ROWS = 100;

export const stateName = (state) => STATE_NAMES[state] ?? words(state);
export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "bad";
export const badge = (state, text = stateName(state)) => h(`span.badge.${toneOf(state)}`, text);
export const tag = (text, title) => h("span.tag", { title }, text);
export const muted = (...parts) => h("span.muted", ...parts);
export const link = (href, ...parts) => h("a", { href }, ...parts);
export const time = (at) => h("time", { datetime: at, title: moment(at) }, fromNow(at));
export const source = (item) => (item.source === "file" ? tag("File", item.file) : muted("Console"));

export const notice = (tone, ...parts) => h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, ...parts);
export const failure = (error) => notice("bad", sentence(error.message));
export const empty = (title, text, ...actions) => h("div.empty", h("h2", title), h("p", text), actions.some(Boolean) && h("div.row", actions));
export const card = (title, ...parts) => h("section.card", title && h("h2", title), ...parts);

export function fileNotice(item) {
  return item?.source === "file" && notice("info", "Read-only here. It is defined in ", h("code", item.file), ".");
}

export function heading(title, { lead, back, beside, actions } = {}) {
  return h("header.heading",
    h("div", back && h("a.back", { href: back[0] }, back[1]), h("div.row", h("h1", title), beside), lead && h("p.muted", lead)),
    actions && h("div.row", actions));
}

export function facts(pairs) {
  return h("dl.facts", pairs.filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", name), h("dd", value)]));
}

export function tabs(entries, current) {
  return h("nav.tabs", { "aria-label": "Sections" },
    entries.map(([id, text, href]) => h("a", { href, "aria-current": id === current && "page" }, text)));
}

/** One choice of a few, as buttons. */
export function segments(label, options, current, choose) {
  const buttons = Object.entries(options).map(([value, text]) =>
    h("button", { type: "button", "aria-pressed": String(value === current), onclick: ({ target }) => {
      for (const other of buttons) other.ariaPressed = String(other === target);
      choose(value);
    } }, text));
  return h("div.segments", { role: "group", "aria-label": label, "data-repeatable": true }, buttons);
}

export function toast(text, tone = "good") {
  const note = h(`div.toast.${tone}`, text);
  document.querySelector(".toasts").replaceChildren(note);
  setTimeout(() => note.remove(), tone === "good" ? 3000 : 8000);
}

/** Runs an action once at a time. `disabled` would drop the keyboard's focus, so the node is only marked busy. */
export async function whileBusy(node, action) {
  if (node.ariaBusy) return;
  node.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    toast(sentence(error.message), "bad");
  } finally {
    node.ariaBusy = null;
    guardLastPress();
  }
}

export function button(text, action, kind, label) {
  const node = h(kind ? `button.${kind}` : "button", { type: "button", "aria-label": label, onclick: () => whileBusy(node, action) }, text);
  return node;
}

export function form(submit, ...parts) {
  const node = h("form.stack", { novalidate: true, autocomplete: "off", onsubmit: (event) => {
    event.preventDefault();
    whileBusy(node, submit);
  } }, ...parts);
  return node;
}

export function dialog(title, ...parts) {
  const id = newId();
  const node = h("dialog", { "aria-labelledby": id, onclose: () => node.remove() }, h("div.stack", h("h2", { id }, title), ...parts));
  document.body.append(node);
  node.showModal();
  return node;
}

/** For what cannot be shown again: only its button closes it. */
export function secretDialog(title, ...parts) {
  const node = dialog(title, ...parts, h("div.row.end", button("Done", () => node.close("done"), "primary")));
  const keep = (event) => event.preventDefault();
  node.addEventListener("cancel", keep);
  addEventListener("beforeunload", keep);
  // A browser lets a second Escape through.
  node.addEventListener("close", () => {
    if (node.returnValue === "done") removeEventListener("beforeunload", keep);
    else document.body.appendChild(node).showModal();
  });
}

export function confirmed(title, text, verb) {
  return new Promise((resolve) => {
    const node = dialog(title, h("p", text),
      h("div.row.end", button("Cancel", () => node.close()), button(verb, () => node.close("yes"), "danger.solid")));
    node.addEventListener("close", () => resolve(node.returnValue === "yes"));
  });
}

export function code(text, label = "Copy") {
  const content = h("pre", { tabindex: 0 }, text);
  const copy = button("Copy", async () => {
    // The clipboard API is missing on plain HTTP.
    if (navigator.clipboard) await navigator.clipboard.writeText(text);
    else {
      getSelection().selectAllChildren(content);
      document.execCommand("copy");
    }
    copy.textContent = "Copied";
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  }, "small", label);
  return h("div.code", content, copy);
}

export function diff(text) {
  const kinds = { "+": "added", "-": "removed", "@": "muted" };
  const lines = text.replace(/^--- .*\n\+\+\+ .*\n/, "").trimEnd().split("\n");
  return h("pre.diff", { tabindex: 0 }, lines.map((line) => h(`div.${kinds[line[0]] ?? "kept"}`, line || " ")));
}

/** Draws a long list a page at a time into `body`, and returns the button that draws more. A redraw shows as many. */
export function paged(body, rows, draw, key = "rows") {
  let shown = 0;
  const more = button("", showMore, "more");
  function showMore() {
    body.append(...rows.slice(shown, (shown += PAGE_ROWS)).map(draw));
    more.textContent = `Show more (${number(rows.length - shown)} left)`;
    more.hidden = shown >= rows.length;
  }
  showMore();
  return withState(key, more, () => shown, (before) => {
    while (shown < Math.min(before, rows.length)) showMore();
  });
}

/** A column is `[title, draw, classes]`. The class `num` aligns right, and `wide` hides it on a phone. */
export function table(columns, rows) {
  const cell = (name, classes, ...parts) => h(classes ? `${name}.${classes}` : name, ...parts);
  const drawRow = (row) => h("tr", columns.map(([, draw, classes]) => cell("td", classes, draw(row))));
  const body = h("tbody");
  const head = h("thead", h("tr", columns.map(([title, , classes]) => cell("th", classes, { scope: "col" }, title))));
  const node = h("div.table", h("table", head, body), paged(body, rows, drawRow, head.textContent));
  return Object.assign(node, { extend: (further) => body.append(...further.map(drawRow)) });
}

/** A table of the first page that `load(cursor)` gives, with a button for the next. Null if there are no rows. */
export async function pagedTable(columns, load, moreText) {
  let { items, next_cursor: cursor } = await load();
  if (!items.length) return null;
  const rows = table(columns, items);
  const more = button(moreText, async () => {
    ({ items, next_cursor: cursor } = await load(cursor));
    rows.extend(items);
    more.hidden = !cursor;
  }, "more");
  more.hidden = !cursor;
  rows.append(more);
  return rows;
}

/** Like `pagedTable`, but kept up to date: the pages that are shown are loaded again. With no rows it shows `blank()`. */
export async function liveTable(page, columns, load, blank, moreText = "Show older") {
  const node = h("div");
  let pages = 1;
  async function loadShown() {
    const batches = [await load()];
    while (batches.length < pages && batches.at(-1).next_cursor) batches.push(await load(batches.at(-1).next_cursor));
    return batches;
  }
  const refresh = await page.live(5000, loadShown, (batches) => {
    const rows = table(columns, []);
    rows.extend(batches.flatMap((batch) => batch.items));
    if (batches.at(-1).next_cursor) {
      rows.append(button(moreText, () => {
        pages = batches.length + 1;
        return refresh();
      }, "more"));
    }
    fill(node, batches[0].items.length ? rows : blank());
  });
  return node;
}

/** A search box over rows. Every word typed must occur in a row's text. */
export function filtered(label, textOf, draw) {
  let rows = [];
  const input = h("input.filter", { type: "search", placeholder: label, "aria-label": label, oninput: redraw,
    onkeydown: (event) => event.key === "Enter" && event.preventDefault() });
  const results = h("div");
  function redraw() {
    const terms = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = rows.filter((row) => terms.every((term) => textOf(row).toLowerCase().includes(term)));
    fill(results, found.length || !terms.length ? draw(found, terms.length > 0) : h("p.empty", "Nothing matches."));
  }
  function show(latest) {
    rows = latest;
    input.hidden = rows.length < 8 && !input.value;
    redraw();
  }
  return { node: h("div.stack", input, results), show, redraw };
}

/** A row that opens. Its content is made only then. It stays open through a redraw. */
export function disclosure(summary, content) {
  const node = h("details.item", h("summary", summary));
  node.addEventListener("toggle", async () => {
    node.append(h("div.stack", await Promise.resolve().then(content).catch(failure)));
  }, { once: true });
  const name = (node.querySelector("summary > *") ?? node).textContent;
  return withState(`details ${name}`, node, () => node.open, (wasOpen) => (node.open = wasOpen));
}

export function list(rows, draw) {
  const body = h("div");
  return h("div.list", body, paged(body, rows, draw));
}
