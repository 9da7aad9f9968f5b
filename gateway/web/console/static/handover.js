// Carries a secret that is on the screen across a reload of its tab.
//
// It is in the tab's session storage only from the moment the page goes until the next one starts.

import { session } from "./api.js";

const SLOT = "handover";
const MAX_AGE_MS = 60_000;

let received = JSON.parse(sessionStorage.getItem(SLOT));
sessionStorage.removeItem(SLOT);
if (Date.now() - received?.at > MAX_AGE_MS) received = null;
addEventListener("pageshow", () => sessionStorage.removeItem(SLOT)); // back from the browser's page cache

/** Until `signal` aborts, a reload hands `value` to the same page. */
export function keepAcrossReload(value, signal) {
  const save = () => sessionStorage.setItem(SLOT, JSON.stringify({ value, hash: location.hash, person: session.person_id, at: Date.now() }));
  addEventListener("pagehide", save, { signal });
}

/** What this page kept for this login, once. */
export function takeKept() {
  const kept = received;
  received = null;
  return kept?.hash === location.hash && kept.person === session.person_id ? kept.value : undefined;
}
