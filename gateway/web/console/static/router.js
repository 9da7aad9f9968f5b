// Shows the page that the address's hash names.

import { may } from "./api.js";
import { fill, h } from "./dom.js";
import { fromNow, sentence } from "./format.js";
import { button, confirmed, empty, notice } from "./widgets.js";

// The first part of a hash, and the module in pages/ whose default export draws it.
const PAGES = {
  "": "overview", overview: "overview", start: "start", servers: "servers", apis: "servers", new: "new", groups: "groups", keys: "keys",
  approvals: "approvals", playground: "playground", audit: "audit", revisions: "revisions", export: "export",
  people: "people", me: "my-access", labels: "label-holders",
};
// Who may open each page. Any other is for auditors and admins.
const ACCESS = { me: "everyone", approvals: "everyone", playground: "everyone", start: "admin", new: "admin" };

const PATIENCE_MS = 4000;
const NO_ANSWER = "The gateway cannot be reached or does not answer, so what you see may be out of date. Trying again…";

export const mayOpen = (section) => may(ACCESS[section] ?? "auditor");

let current;
let outlet;
let onShown;

/** Says, above every page, why what it shows may be out of date. */
export const outdated = h("div.outdated", { hidden: true });
const problems = new Map();

function setProblem(source, text) {
  if (problems.get(source) === text) return;
  if (text) problems.set(source, text);
  else problems.delete(source);
  const [first] = problems.values();
  fill(outdated, first && notice("bad", first)).hidden = !first;
}

function describe(error) {
  if (error.status === 0) return NO_ANSWER;
  if (error.status === 404) return `This no longer exists. ${sentence(error.message)}`;
  return `What you see may be out of date. ${sentence(error.message)} Trying again…`;
}

/** Resolves after `ms`, or as soon as the tab is looked at again. */
function pause(ms) {
  return new Promise((resolve) => {
    const timer = setTimeout(wake, ms);
    function wake() {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", wake);
      resolve();
    }
    document.addEventListener("visibilitychange", wake);
  });
}

/** Repeats an action while the tab is visible, until `signal` aborts. A warning shows while it fails or hangs. */
export async function poll(ms, action, signal) {
  const source = Symbol();
  const report = (text) => setProblem(source, signal?.aborted ? undefined : text);
  signal?.addEventListener("abort", () => report());
  for (await pause(ms); !signal?.aborted; await pause(ms)) {
    if (document.hidden) continue;
    const slow = setTimeout(report, PATIENCE_MS, NO_ANSWER);
    try {
      await action();
      report();
    } catch (error) {
      if (error.status === undefined) reportError(error);
      else report(describe(error));
    }
    clearTimeout(slow);
  }
}

/** What a page module receives. */
class Page {
  hash = location.hash;
  hasEdits = () => false;
  #open = new AbortController();
  #refreshers = [];

  constructor() {
    const [route, query] = this.hash.replace(/^#\/?/, "").split("?");
    [this.section, ...this.parts] = route.split("/");
    this.query = Object.fromEntries(new URLSearchParams(query));
  }

  /** Aborts when the page is left. */
  get signal() {
    return this.#open.signal;
  }

  close() {
    this.#open.abort();
  }

  /** Repeats an action while the page is open. If its subject is deleted, the page says so, and keeps any edit. */
  every(ms, action) {
    this.#refreshers.push(action);
    poll(ms, () => action().catch((error) => {
      if (error.status !== 404 || current !== this || this.hasEdits()) throw error;
      this.close();
      fill(outlet, notFound(error));
    }), this.signal);
  }

  /** Refreshes every live part now, so that after a change they agree with each other. */
  refresh = () => Promise.all(this.#refreshers.map((action) => action()));

  /** Draws what `load` gives now, and again whenever it differs. Returns a function that refreshes now. */
  async live(ms, load, draw) {
    let drawn;
    let latestRequest = 0;
    async function refresh() {
      const request = ++latestRequest;
      const data = await load();
      const text = JSON.stringify(data);
      if (request !== latestRequest || text === drawn) return;
      drawn = text;
      draw(data);
    }
    await refresh();
    this.every(ms, refresh);
    return refresh;
  }

  /** Leaves without asking about edits. The page's own hash draws it afresh. */
  go(hash) {
    if (current !== this) return;
    this.hasEdits = () => false;
    if (hash === location.hash) show();
    else location.hash = hash;
  }

  /** Changes the address and nothing else. */
  remember(hash) {
    if (current === this) history.replaceState(null, "", (this.hash = hash));
  }
}

const homeLink = () => (mayOpen("overview") ? h("a.button", { href: "#/overview" }, "Go to the overview") : h("a.button", { href: "#/me" }, "Go to my access"));
const notFound = (error) => empty("Not found", sentence(error.message), homeLink());

async function draw(page) {
  const home = homeLink();
  if (!Object.hasOwn(PAGES, page.section)) return empty("There is no such page", "", home);
  if (!mayOpen(page.section)) return empty("Your role does not allow this page", "An admin of the gateway can give you another.", home);
  try {
    page.parts = page.parts.map(decodeURIComponent);
    return await (await import(`./pages/${PAGES[page.section]}.js`)).default(page);
  } catch (error) {
    if (error.status === undefined) reportError(error);
    if (error.status === 403) return empty("Your role does not allow this", sentence(error.message), home);
    if (error.status === 404) return notFound(error);
    return empty("This page could not be loaded", sentence(error.message), button("Try again", show));
  }
}

async function show() {
  if (/^(#\/?)?$/.test(location.hash) && !mayOpen("overview")) history.replaceState(null, "", "#/me");
  const stays = current?.hash === location.hash;
  current?.close();
  const page = (current = new Page());
  outlet.ariaBusy = "true";
  const content = await draw(page);
  if (current !== page) return;
  for (const open of document.querySelectorAll("dialog")) open.close();
  if (!stays) outlet.replaceChildren(); // so that no state passes from one page to another
  fill(outlet, content).ariaBusy = null;
  (outlet.querySelector("[autofocus]") ?? outlet).focus({ preventScroll: true });
  if (!stays) scrollTo(0, 0);
  onShown(page);
}

export const mayLeave = async () => !current.hasEdits() || confirmed("Leave this page?", "What is on it has not been saved.", "Leave");

/** Starts afresh, without asking about edits. */
export function restart() {
  current.hasEdits = () => false;
  current.close();
  location.reload();
}

async function onHashChange() {
  if (current.hasEdits()) {
    const wanted = location.hash;
    history.replaceState(null, "", current.hash);
    if (!(await mayLeave())) return;
    history.replaceState(null, "", wanted);
  }
  show();
}

export function route(node, afterEach) {
  [outlet, onShown] = [node, afterEach];
  addEventListener("hashchange", onHashChange);
  addEventListener("beforeunload", (event) => current.hasEdits() && event.preventDefault());
  poll(15000, async () => {
    for (const time of document.querySelectorAll("time")) time.textContent = fromNow(time.dateTime);
  });
  return show();
}
