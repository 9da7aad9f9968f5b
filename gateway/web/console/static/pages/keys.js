import * as api from "../api.js";
import { checkControl, labelled, textControl, InvalidInput } from "../controls.js";
import { fill, h, withFocusKey } from "../dom.js";
import { nameField, shortForm } from "../editor.js";
import { localInput } from "../format.js";
import { acceptsReview } from "../save-dialogs.js";
import { newKey, snippets } from "../snippets.js";
import { badge, button, confirmed, dialog, empty, fileNotice, filtered, heading, link, muted, notice, secretDialog, source, table, time, toast, whileBusy } from "../widgets.js";

export default async function keys(page) {
  let groups, groupSelect;
  const groupOf = (key) => groups.find((group) => group.name === key.group) ?? { name: key.group };
  const routeOf = (key) => api.path`/access-keys/${key.name}`;

  /** A chosen group that has gone leaves no choice, so that a key never lands in a group that nobody picked. */
  function offerGroups(chosen = groupSelect.value) {
    const names = groups.map((group) => group.name);
    fill(groupSelect, !names.includes(chosen) && h("option", { value: "" }, "Choose a group"), names.map((name) => h("option", { value: name, selected: name === chosen }, name)));
  }

  function groupField(name) {
    const input = (groupSelect = h("select"));
    offerGroups(name);
    const control = labelled({ node: input, input, read() {
      if (input.value) return input.value;
      control.fail("Choose a group.");
      throw new InvalidInput();
    } }, { label: "Key group" });
    return control;
  }

  async function create(group) {
    await Promise.all([refresh(), api.refreshSession()]);
    const node = dialog("Create a key", shortForm({ name: nameField("Who or what will use it."), group: groupField(group ?? groups[0]?.name), expires_at: expiryField() }, async (values) => {
      const key = await api.post("/access-keys", values);
      node.close();
      secretDialog(`The key for ${key.name}`, newKey(key, groupOf(key)));
      await refresh();
    }, h("div.row.end", button("Cancel", () => node.close()), h("button.primary", "Create key"))));
  }

  async function edit(key) {
    await refresh();
    let { etag } = key;
    const controls = { group: groupField(key.group), expires_at: expiryField(key.expires_at), enabled: labelled(checkControl(key.enabled), { label: "Enabled" }) };
    const node = dialog(`Edit ${key.name}`, shortForm(controls, async (values) => {
      const fields = Object.fromEntries(Object.entries(values).filter(([name, value]) => value !== key[name]));
      try {
        if (!(await acceptsReview(await api.post("/review", { section: "access_keys", action: "change", name: key.name, fields, etag }), "Save"))) return;
        await api.put(routeOf(key), fields, etag);
      } catch (error) {
        if (error.status !== 412) throw error;
        const now = await api.get(routeOf(key));
        etag = now.etag;
        throw new Error(`Someone else changed this key: it is now ${now.status}, in ${now.group}, and expires ${now.expires_at ?? "never"}. Save again to apply your changes on top`);
      }
      node.close();
      toast("Saved and applied.");
      await refresh();
    }, h("div.row.end", button("Cancel", () => node.close()), h("button.primary", "Save changes"))));
  }

  async function connect(key) {
    await api.refreshSession();
    const node = dialog(`Connect as ${key.name}`, key.status !== "active" && notice("warn", `This key is ${key.status}, so a client that uses it is refused.`), fileNotice(key),
      h("p.muted", "The key itself cannot be shown again. Put it in place of YOUR_KEY."),
      snippets(groupOf(key)), h("div.row.end", button("Done", () => node.close(), "primary")));
  }

  async function revoke(key) {
    if (!(await confirmed(`Revoke ${key.name}?`, "Clients that use it are refused at once. This cannot be undone.", "Revoke"))) return;
    await api.post(`${routeOf(key)}/revoke`);
    toast(`Revoked ${key.name}.`);
    await refresh();
  }

  async function remove(key) {
    if (!(await confirmed(`Delete ${key.name}?`, "Its calls stay in the audit log.", "Delete"))) return;
    await api.remove(routeOf(key), key.etag);
    await refresh();
  }

  function actions(key) {
    const action = (text, run, kind = "quiet.small") => button(text, () => run(key), kind, `${text} ${key.name}`);
    const last = (text, run) => withFocusKey(`last ${key.name}`, action(text, run, "quiet.small.danger"));
    if (!api.isAdmin()) return null;
    const isOurs = key.source !== "file";
    return h("div.row.tight.end", key.status === "revoked"
      ? isOurs && last("Delete", remove)
      : [isOurs && action("Edit", edit), action("Connect", connect), last("Revoke", revoke)]);
  }

  const columns = [
    ["Name", (k) => k.name, "name"],
    ["Group", (k) => link(api.path`#/groups/${k.group}`, k.group), "wide"],
    ["State", (k) => badge(k.status)],
    ["Last used", (k) => (k.last_used_at ? link(api.withQuery("#/audit", { key: k.name }), time(k.last_used_at)) : muted("Never")), "wide"],
    ["Expires", (k) => (k.expires_at ? time(k.expires_at) : muted("Never")), "wide"],
    ["Source", source, "wide"],
    [h("span.unseen", "Actions"), actions],
  ];
  const rows = filtered("Filter by name, group or state", (k) => `${k.name} ${k.group} ${k.status}`, (found) => {
    if (found.length) return table(columns, found);
    return groups.length ? empty("No keys yet", "Give each person or program its own, so that you can revoke it alone.")
      : empty("No keys yet", "A key belongs to a key group, so make one of those first.", api.isAdmin() && h("a.button.primary", { href: "#/new/group" }, "Add group"));
  });
  const createButton = button("Create key", () => create(), "primary");
  const refresh = await page.live(5000, () => Promise.all([api.items("/access-keys"), api.items("/key-groups")]), ([all, latestGroups]) => {
    const hasOtherGroups = String(groups?.map((group) => group.name)) !== String(latestGroups.map((group) => group.name));
    groups = latestGroups;
    if (groupSelect && hasOtherGroups) offerGroups();
    createButton.hidden = !groups.length;
    rows.show(all);
  });
  if (page.query.group && api.isAdmin()) {
    page.remember("#/keys");
    setTimeout(() => whileBusy(createButton, () => create(page.query.group)));
  }
  return [heading("Access keys", { lead: "A client sends its key with every request.", actions: api.isAdmin() && createButton }), rows.node];
}

function expiryField(stored = null) {
  const shown = stored ? localInput(stored) : "";
  const { input } = textControl(shown, { type: "datetime-local" });
  const control = labelled({ node: input, input, read() {
    // A half-typed time reads as empty, which would mean "never".
    if (input.validity.badInput) {
      control.fail("Give both a date and a time, or clear both.");
      throw new InvalidInput();
    }
    if (input.value === shown) return stored;
    if (new Date(input.value) <= Date.now()) {
      control.fail("That time has passed, so the key would not work. Choose a later one.");
      throw new InvalidInput();
    }
    return input.value ? new Date(input.value).toISOString() : null;
  } }, { label: "Expires", hint: "In your time zone. Leave empty for never." });
  return control;
}
