import * as api from "../api.js";
import { approvalBadge, approvalCard, visible } from "../approval-card.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { guardMoved } from "../repeats.js";
import { button, empty, heading, link, liveTable, stateName, tabs, time, toast } from "../widgets.js";

const VIEWS = [["inbox", "Inbox", "#/approvals"], ["history", "History", "#/approvals?view=history"], ["unknown", "Unknown outcomes", "#/approvals?view=unknown"]];
const UNFINISHED = ["pending", "approved", "claimed"];
const PAST = "approved,claimed,succeeded,failed,unknown,rejected,expired,voided";
const CARDS_AT_A_TIME = 25;

const unlessGone = (error) => (error.status === 404 ? null : Promise.reject(error));
const read = (id) => api.get(api.path`/approvals/${id}`).catch(unlessGone);

export default async function approvals(page) {
  const [id] = page.parts;
  if (id) {
    const found = await read(id);
    if (!found) return empty("Not found", "There is no such approval, or it is for someone else to decide.", h("a.button", { href: "#/approvals" }, "Go to your approvals"));
    const one = approvalCard(found);
    page.every(1500, one.refresh);
    return [heading("Approval", { back: ["#/approvals", "Approvals"] }), one.node];
  }
  const { view = "inbox" } = page.query;
  return [heading("Approvals"), tabs(VIEWS, view), await (view === "inbox" ? inbox(page) : history(page, view === "unknown"))];
}

/** The waiting calls, oldest first. Under them are those that are approved, and those that were settled while it was open. */
async function inbox(page) {
  const cards = new Map();
  const nothing = empty("Nothing is waiting", "Calls that need approval appear here as they arrive.");
  const [waiting, decided] = [h("div.stack", { tabindex: -1 }), h("div.stack")];
  const decidedTitle = h("h2", "Decided");
  const room = { pending: CARDS_AT_A_TIME, approved: CARDS_AT_A_TIME };
  const moreButton = (state) => button("", () => {
    room[state] += CARDS_AT_A_TIME;
    return refresh();
  }, "narrow");
  const more = { pending: moreButton("pending"), approved: moreButton("approved") };

  /** Makes a change, and puts each card in its section. */
  function arrange(change) {
    guardMoved(() => [...cards.values()].map((card) => card.node), () => {
      change?.();
      for (const { node, state } of cards.values()) {
        if (state() === "pending" && !node.parentNode) waiting.append(node);
        if (state() === "pending" || node.parentNode === decided) continue;
        const hadFocus = node.contains(document.activeElement);
        decided.prepend(node);
        if (hadFocus) (waiting.firstChild ? waiting : node).focus({ preventScroll: true });
      }
      nothing.hidden = waiting.childElementCount > 0 || more.pending.left > 0;
      decidedTitle.hidden = !decided.childElementCount;
    });
  }

  function onActed(approval) {
    toast(`${approvalBadge(approval).textContent}: ${visible(approval.tool)}`);
    arrange();
  }

  /** The list is brief, so that it is whole and cheap however large the arguments are. Each call is fetched once. */
  async function refresh() {
    const open = (await api.everyItem("/approvals", { state: "pending,approved", brief: true })).toReversed();
    const changes = [];
    for (const state of ["pending", "approved"]) {
      const all = open.filter((approval) => approval.state === state);
      const unseen = all.filter(({ id }) => !cards.has(id));
      const wanted = unseen.splice(0, room[state] - (all.length - unseen.length));
      for (const { id } of wanted) {
        const whole = await read(id);
        if (whole) changes.push(() => cards.has(id) || cards.set(id, approvalCard(whole, onActed)));
      }
      changes.push(() => Object.assign(more[state], { left: unseen.length, hidden: !unseen.length, textContent: `Show more (${number(unseen.length)} ${stateName(state).toLowerCase()})` }));
    }
    const listed = new Map(open.map((approval) => [approval.id, approval]));
    for (const [id, card] of cards) {
      if (!listed.has(id) && !UNFINISHED.includes(card.state())) continue;
      const latest = listed.get(id) ?? await api.get(api.path`/approvals/${id}`, { brief: true }).catch(unlessGone);
      changes.push(() => (latest ? card.update(latest) : cards.delete(id) && card.node.remove()));
    }
    arrange(() => changes.forEach((change) => change()));
  }
  await refresh();
  page.every(1500, refresh);
  return h("div.stack", nothing, waiting, more.pending, decidedTitle, decided, more.approved);
}

function history(page, onlyUnknown) {
  const query = { ...(onlyUnknown ? { state: "unknown", checked: "false" } : { state: PAST }), brief: true, limit: 50 };
  return liveTable(page, [
    ["Tool", (a) => link(api.path`#/approvals/${a.id}`, visible(a.tool)), "name.person"],
    ["Outcome", approvalBadge],
    ["Caller", (a) => visible(a.key), "wide"],
    ["Decided by", (a) => a.decided_by ?? "–", "wide"],
    ["Asked", (a) => time(a.created_at), "when"],
  ], (cursor) => api.get("/approvals", { ...query, cursor }), () => onlyUnknown
    ? empty("No unknown outcomes to check", "Those that were checked are in the history.")
    : empty("No history yet", "Decided and expired approvals are listed here."));
}
