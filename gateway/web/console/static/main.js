import * as api from "./api.js";
import { fill, h, svg } from "./dom.js";
import "./handover.js"; // At once, so that nothing stays in storage while a login is awaited.
import { askForLogin, brand } from "./pages/login.js";
import { guardAgainstRepeats } from "./repeats.js";
import { mayLeave, mayOpen, outdated, poll, restart, route } from "./router.js";
import { button, empty, tag } from "./widgets.js";

const MENU = [
  ["overview", "Overview", "M3 13V8m5 5V3m5 10V6"],
  ["me", "My access", "M10.5 5a2.5 2.5 0 11-5 0 2.5 2.5 0 015 0zM3 13.5a5 4 0 0110 0"],
  ["servers", "Servers", "M2.5 3h11v4h-11zm0 6h11v4h-11zM5 5h0m0 6h0"],
  ["groups", "Key groups", "M8 2l5 2v4c0 3-2 5-5 6-3-1-5-3-5-6V4z"],
  ["keys", "Access keys", "M8 10.5a3 3 0 11-6 0 3 3 0 016 0zM7.3 8.3L13 2.5m-2 2l2 2"],
  ["people", "People", "M8 5.5a2 2 0 11-4 0 2 2 0 014 0zM2 13a4 3.5 0 018 0m.5-9.4a2 2 0 010 3.8m1.5 2.4a4 3.5 0 012 3.2"],
  ["approvals", "Approvals", "M14 8A6 6 0 112 8a6 6 0 0112 0zM5.5 8l2 2 3-3.5"],
  ["labels", "Labels", "M2.5 2.5h5l6 6-5 5-6-6zM5.5 5.5h0"],
  ["playground", "Playground", "M4.5 3l8 5-8 5z"],
  ["audit", "Audit log", "M3 4h10M3 8h10M3 12h6"],
  ["revisions", "Revisions", "M14 8A6 6 0 112 8a6 6 0 0112 0zM8 5v3l2 1.5"],
  ["export", "Export", "M8 2v8M5 7l3 3 3-3M3 13h10"],
];
const MENU_ENTRY_OF = { "": "overview", start: "overview", apis: "servers", server: "servers", api: "servers", group: "groups" };
const THEMES = ["system", "light", "dark"];
const MAX_COUNTED = 20;

const waiting = h("span.count", { hidden: true });
const outlet = h("main", { tabindex: -1 });
const links = MENU.map(([id, text, shape]) =>
  h("a", { href: `#/${id}` }, svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: shape })), text, id === "approvals" && waiting));

function themeButton() {
  const root = document.documentElement;
  const node = button("", () => apply(THEMES[(THEMES.indexOf(root.dataset.theme) + 1) % THEMES.length]), "quiet.small");
  function apply(theme) {
    localStorage.theme = root.dataset.theme = theme;
    node.textContent = `Theme: ${theme}`;
  }
  node.dataset.repeatable = "";
  apply(localStorage.theme ?? "system");
  return node;
}

function retitle() {
  const title = outlet.querySelector("h1")?.textContent;
  document.title = `${waiting.hidden ? "" : `(${waiting.textContent}) `}${title ? `${title} · ` : ""}MCP Gateway`;
}

/** Polled on every page, so it is also what notices a gateway that has stopped answering. */
async function countWaiting() {
  const { items, next_cursor: more } = await api.get("/approvals", { state: "pending", limit: MAX_COUNTED, brief: true });
  fill(waiting, `${items.length}${more ? "+" : ""}`).hidden = items.length === 0;
  retitle();
}

function markMenu(page) {
  const subject = page.section === "new" ? page.parts[0] : page.section;
  const here = `#/${MENU_ENTRY_OF[subject] ?? subject}`;
  for (const entry of links) entry.ariaCurrent = entry.hash === here ? "page" : null;
  links.find((entry) => entry.ariaCurrent)?.scrollIntoView({ block: "nearest", inline: "center" });
  retitle();
}

async function logOut() {
  if (!(await mayLeave())) return;
  await api.remove("/session");
  restart();
}

const identity = h("p.identity.muted.small", { hidden: true });

/** Leaves only the menu entries that this login can use. */
async function fitToRole() {
  const { person, role } = api.session;
  const offered = { me: Boolean(person), people: Boolean(person) || (await api.loginOptions()).sign_in };
  for (const [index, [id]] of MENU.entries()) links[index].hidden = !mayOpen(id) || offered[id] === false;
  fill(identity, h("span.clip", { title: person }, person), role && tag(role)).hidden = !person;
}

const shell = h("div.shell",
  button("Skip to content", () => outlet.focus(), "skip"),
  h("aside", brand(), h("nav", { "aria-label": "Main" }, links), identity, h("footer", themeButton(), button("Log out", logOut, "quiet.small"))),
  h("div.content", outdated, outlet));

guardAgainstRepeats();
try {
  await api.openSession(askForLogin);
  await fitToRole();
  document.body.append(shell, h("div.toasts", { role: "status" }));
  route(outlet, markMenu);
  const recount = () => countWaiting().catch(() => {}); // The poll reports failures.
  addEventListener("approvalschange", recount);
  recount();
  poll(4000, countWaiting);
} catch (error) {
  document.body.append(empty("The console could not start", error.message, button("Try again", () => location.reload())));
}
