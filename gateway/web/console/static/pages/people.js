import { grantTable, lastUse, personFacts, tags } from "../access.js";
import * as api from "../api.js";
import { debounce, h } from "../dom.js";
import { number, sentence, words } from "../format.js";
import { badge, button, confirmed, dialog, empty, heading, liveTable, muted, notice, segments, time, toast } from "../widgets.js";

export default async function people(page) {
  const search = h("input.filter", { type: "search", value: page.query.search, maxlength: 320, placeholder: "Search by name or group",
    "aria-label": "Search by name or group", oninput: debounce(load, 250) });
  let blocked = page.query.blocked === "true" ? "true" : "";

  const columns = [
    ["Name", (p) => button(p.name, () => show(p), "plain.person")],
    ["State", (p) => [badge(p.status), p.refusal && h("div.muted.small.reason", p.refusal)]],
    ["Groups", (p) => tags(p.groups, 3), "wide"],
    ["Key groups", (p) => tags(p.key_groups, 3), "wide"],
    ["Role", (p) => (p.role ? words(p.role) : muted("None")), "wide"],
    ["Clients", (p) => number(p.clients.length), "num.wide"],
    ["Last used", lastUse, "wide.nowrap"],
  ];

  const query = () => ({ search: search.value.trim(), blocked });

  function load() {
    page.remember(api.withQuery("#/people", query()));
    return page.refresh().catch((error) => toast(sentence(error.message), "bad"));
  }

  function show(person) {
    const verb = person.blocked ? "unblock" : "block";
    async function toggle() {
      const effect = "Their clients, personal keys and console logins end at once, and they cannot sign in until they are unblocked.";
      if (!person.blocked && !(await confirmed(`Block ${person.name}?`, effect, "Block"))) return;
      await api.post(api.path`/people/${person.id}/${verb}`);
      node.close();
      toast(`${words(verb)}ed ${person.name}.`);
      await load();
    }
    const node = dialog(person.name, person.refusal && notice("warn", person.refusal),
      personFacts(person, ["Signed in", time(person.signed_in_at)], ["Last used", lastUse(person)], ["Subject", h("code", person.subject)], ["ID", h("code", person.id)]),
      person.clients.length > 0 && [h("h3", "Connected clients"), grantTable(person.clients, "clients")],
      person.keys.length > 0 && [h("h3", "Personal keys"), grantTable(person.keys, "keys")],
      h("div.row", h("a.button", { href: api.withQuery("#/audit", { person_id: person.id }) }, "Calls"),
        h("a.button", { href: api.withQuery("#/playground", { person: person.id }) }, "Tools"),
        api.isAdmin() && button(words(verb), toggle, person.blocked ? "" : "danger"), button("Close", () => node.close(), "apart")));
  }

  // The query is part of what is loaded, so that one empty list is redrawn in place of another.
  const loadPage = async (cursor) => ({ ...await api.get("/people", { ...query(), cursor }), query: query() });
  const blank = () => (query().search || blocked ? empty("Nobody matches", "") : empty("Nobody has signed in yet", "People appear here after their first sign-in."));
  const results = await liveTable(page, columns, loadPage, blank, "Show more");
  const choose = (value) => {
    blocked = value;
    load();
  };
  return [heading("People", { lead: "Everyone who has signed in. The identity provider decides their groups." }),
    h("div.row", search, segments("Show", { "": "Everyone", true: "Blocked" }, blocked, choose)), results];
}
