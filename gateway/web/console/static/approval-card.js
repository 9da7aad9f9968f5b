// One approval, with what its reader may do about it.

import * as api from "./api.js";
import { labelled, textControl } from "./controls.js";
import { fill, h } from "./dom.js";
import { bytes, moment, sentence } from "./format.js";
import { indent } from "./json.js";
import { badge, button, facts, link, notice, time } from "./widgets.js";

const MAX_TEXT_LENGTH = 1000;
// Longer arguments scroll inside the card.
const LONG_ARGUMENTS = { characters: 4000, lines: 60 };
const TOLD = "Optional. The caller is told.";
// By state: the text that goes with an action, and each action's button, route and look.
const ACTIONS = {
  pending: { field: "reason", label: "Reason, if you reject", hint: TOLD, buttons: [["Reject", "reject", "danger"], ["Approve", "approve", "primary"]] },
  approved: { field: "reason", label: "Reason, if you withdraw", hint: TOLD, buttons: [["Withdraw", "withdraw", "danger"]] },
  unknown: { field: "note", label: "Note", hint: "What you found at the upstream.", buttons: [["Mark as checked", "check", "primary"]] },
};

/** Invisible characters in a name are spelt out, as they are in the arguments. */
export const visible = (text) => text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

export function approvalBadge({ state, approved_by: approvedBy, checked_at: checkedAt }) {
  if (checkedAt) return badge("checked", "Unknown, checked");
  return approvedBy ? badge(state, "Withdrawn") : badge(state);
}

function whoIsAsked({ approver, approvers }) {
  if (approver !== "console") return "The caller's own user";
  return visible(approvers.map((names) => names.join(" or ")).join(", and also ")) || "An admin";
}

function pendingNote({ approver, may_decide: mayDecide, own, caller_waiting: isHeld }) {
  if (!mayDecide) return own && approver === "console" ? "This is your own call, so someone else must decide it." : "You can read this approval, but not decide it.";
  if (approver !== "console") return "The caller's own user is being asked. You can only reject it.";
  return isHeld ? "The caller is waiting. It runs as soon as you approve." : "If you approve, it runs when the caller tries again.";
}

const quoted = (text) => (text ? [": ", h("q", visible(text))] : ".");

function statusNote(approval) {
  const { state, reason, decided_by: by, approved_by: approvedBy } = approval;
  const when = moment(approval.changed_at);
  if (state === "pending") return pendingNote(approval);
  if (state === "approved") return `Approved by ${visible(by)}. It runs when the caller picks up the decision.`;
  if (approvedBy) return [`Approved by ${visible(approvedBy)}, and withdrawn by ${visible(by)}, ${when}`, quoted(reason)];
  if (state === "rejected") return [`Rejected by ${visible(by)}, ${when}`, quoted(reason)];
  return [by && `Decided by ${visible(by)}. `, state === "voided" && reason && `${sentence(reason)} `, `Last changed ${when}.`];
}

function outcomeNotice({ state, reason, checked_at: checkedAt, checked_by: checkedBy, check_note: note }) {
  const why = reason && h("p.reason.muted", sentence(visible(reason.replace(/\s+/g, " "))));
  if (state === "failed") return notice("bad", h("strong", "The call failed."), why);
  if (state !== "unknown") return null;
  if (checkedAt) return notice("info", h("strong", `Checked by ${visible(checkedBy)}, ${moment(checkedAt)}`), quoted(note), why);
  return notice("bad", h("strong", "This call may have run. "), "Check the upstream, then mark it as checked.", why);
}

function auditLink({ id, state }) {
  return api.may("auditor") && ["succeeded", "failed", "unknown"].includes(state) && [" ", link(api.withQuery("#/audit", { approval_id: id }), "See its audit record")];
}

function argumentsBox({ question }) {
  const exact = question.slice(question.indexOf("\n") + 1);
  const text = indent(exact);
  const isLong = text.length > LONG_ARGUMENTS.characters || text.split("\n").length > LONG_ARGUMENTS.lines;
  return [isLong && notice("warn", `These arguments are long (${bytes(new Blob([exact]).size)}). Scroll the box to read all of them.`),
    h(isLong ? "pre.arguments.long" : "pre.arguments", { "aria-label": "Arguments", tabindex: isLong && 0 }, text)];
}

/** `first` is the whole approval, while `update` also takes a brief one. `onActed` is called after the reader's own action. */
export function approvalCard(first, onActed) {
  const route = api.path`/approvals/${first.id}`;
  const [state, expiry, outcome, entry, footer] = [h("span", { role: "status" }), h("span"), h("div.messages"), h("div.messages"), h("div.decision")];
  const node = h("article.card.approval", { "aria-label": `${first.tool} by ${first.key}`, tabindex: -1 },
    h("div.row.spread", h("h2", link(`#${route}`, visible(first.tool))), state),
    first.why && notice("warn", first.why),
    first.warning && notice("warn", first.warning),
    facts([[first.person ? "Person" : "Key", visible(first.key)], ["Client", first.client && visible(first.client)], ["Target", first.target],
      ["Approvers", whoIsAsked(first)], ["Asked", [time(first.created_at), expiry]]]),
    argumentsBox(first), outcome, entry, footer);
  let current, offered, text;

  const act = (verb, field) => async () => {
    try {
      update(await api.post(`${route}/${verb}?brief=true`, verb === "approve" ? {} : { [field]: text.read() }));
      node.focus({ preventScroll: true });
      onActed?.(current);
    } finally {
      dispatchEvent(new Event("approvalschange"));
    }
  };

  function update(approval) {
    // A poll that began before the reader's action may answer after it.
    const isOlder = current && (approval.changed_at < current.changed_at || (current.checked_at && !approval.checked_at));
    if (isOlder || (current && ["state", "approver", "caller_waiting", "may_decide", "checked_at"].every((name) => current[name] === approval[name]))) return;
    current = approval;
    const actions = (approval.may_decide && !approval.checked_at && ACTIONS[approval.state]) || null;
    if (actions !== offered) { // Otherwise what is being typed stays.
      offered = actions;
      text = actions && labelled(textControl(""), actions);
      if (text) Object.assign(text.input, { maxLength: MAX_TEXT_LENGTH, autocapitalize: "sentences" });
      fill(entry, text?.node);
    }
    node.dataset.state = approval.checked_at ? "checked" : approval.state;
    fill(state, approvalBadge(approval));
    fill(expiry, approval.expires_at && [", expires ", time(approval.expires_at)]);
    fill(outcome, outcomeNotice(approval));
    const buttons = actions?.buttons.filter(([, verb]) => verb !== "approve" || approval.approver === "console");
    fill(footer, h("p.muted", statusNote(approval), auditLink(approval)),
      buttons && h("div.row", buttons.map(([name, verb, kind]) => button(name, act(verb, actions.field), kind))));
  }
  update(first);
  return { node, update, state: () => current.state, refresh: async () => update(await api.get(route, { brief: true })) };
}
