// The form that creates, changes and deletes a server, an API or a key group.

import * as api from "./api.js";
import { clearErrors, field, labelled, readAll, revealErrors, textControl } from "./controls.js";
import { differences } from "./differences.js";
import { fill, h } from "./dom.js";
import { placeErrors } from "./field-errors.js";
import { sentence } from "./format.js";
import { same } from "./json.js";
import { displayOf } from "./labels.js";
import { merge } from "./merge.js";
import { acceptsReview, askAboutConflict } from "./save-dialogs.js";
import { button, confirmed, fileNotice, form, notice, toast } from "./widgets.js";

const SECTIONS = { "/mcp-servers": "servers", "/apis": "apis", "/key-groups": "key_groups" };

/** Runs an action for a form. What fails is shown beside its field, or else in `messages`. */
export async function attempt(node, parts, messages, action) {
  clearErrors(node);
  fill(messages);
  try {
    await action();
  } catch (error) {
    const unplaced = placeErrors(parts, error);
    fill(messages, unplaced && notice("bad", sentence(unplaced)));
    revealErrors(node);
  }
}

/** A form of a few fields, given as an object of labelled controls. `submit` receives their values. */
export function shortForm(controls, submit, ...footer) {
  const parts = Object.entries(controls);
  const messages = h("div.messages");
  const node = form(() => attempt(node, parts, messages, () => submit(readAll(parts))),
    h("div.grid", parts.map(([, control]) => control.node)), messages, footer);
  return node;
}

export const nameField = (hint, value, label = "Name") => labelled(textControl(value, { blank: "" }), { label, hint });

/** The form of one object: its controls, its unsaved changes, and saving or deleting it. */
export class Editor {
  parts = [];
  messages = h("div.messages");
  #skipped = new Set();
  #pristine;

  /** `collection` is the route in the API, and `listPage` the page that lists it. No `item` means a new one. */
  constructor(page, { schema, item, collection, listPage, noun, initial = {} }) {
    Object.assign(this, { page, schema, item, collection, listPage, noun });
    this.values = item ?? initial;
    this.readOnly = item?.source === "file" || !api.isAdmin();
    this.route = item && collection + api.path`/${item.name}`;
  }

  add(name, control) {
    this.parts.push([name, control]);
    return control.node;
  }

  control = (name) => this.parts.find(([key]) => key === name)?.[1];
  read = () => readAll(this.parts);
  name = (hint) => !this.item && this.add("name", nameField(hint));
  skip = (...names) => names.forEach((name) => this.#skipped.add(name));
  attempt = (action) => attempt(this.node, this.parts, this.messages, action);

  /** The nodes for these fields, skipping any that the schema lacks. */
  fields(...names) {
    const { schema, values } = this;
    return names.filter((name) => name in schema.properties)
      .map((name) => this.add(name, field(schema.properties[name], schema, values[name], name)));
  }

  grid = (...nodes) => h("fieldset.grid", { disabled: this.readOnly }, nodes);
  section = (title, ...nodes) => h("section.card", h("h2", title), this.grid(nodes));

  collapsible(title, lead, ...nodes) {
    return nodes.flat().length > 0 && h("details.card", h("summary", h("h2", title), h("span.muted", lead)), this.grid(nodes));
  }

  /** Puts the form together. Fields that the page did not place get a section of their own. */
  finish(sections, ...actions) {
    const rest = Object.keys(this.schema.properties).filter((name) => !this.control(name) && !this.#skipped.has(name));
    this.node = form(() => this.readOnly || this.attempt(() => (this.item ? this.#save() : this.#create())),
      fileNotice(this.item), sections, this.collapsible("More settings", rest.map((name) => displayOf(name).label).join(", "), this.fields(...rest)),
      !this.readOnly && h("div.actions", this.messages, h("div.row",
        h("button.primary", this.item ? "Save changes" : `Add ${this.noun}`), actions,
        h("a.button.quiet", { href: this.listPage }, "Cancel"),
        this.item && button("Delete", () => this.#delete(), "danger.apart"))));
    this.#pristine = this.read();
    this.page.hasEdits = () => {
      try {
        return Object.keys(this.#changes()).length > 0;
      } catch {
        return true;
      }
    };
    return this.node;
  }

  /** Only these are sent, so untouched secrets, and other people's changes to other fields, stay. */
  #changes() {
    return Object.fromEntries(Object.entries(this.read()).filter(([name, value]) => !same(value, this.#pristine[name])));
  }

  /** Whether to go ahead. The operator is asked only if the write would widen access. */
  async #isReviewed(verb, write) {
    return acceptsReview(await api.post("/review", { section: SECTIONS[this.collection], name: this.item?.name, ...write }), verb);
  }

  async #create() {
    const fields = this.allValues();
    try {
      // Nobody holds a new group yet, and its form shows what it allows.
      if (this.collection !== "/key-groups" && !(await this.#isReviewed("Add", { action: "create", name: fields.name, fields }))) return;
      const saved = await api.post(this.collection, fields);
      toast(`Added ${saved.name}.`);
      this.page.go(this.pageOf(saved));
    } catch (error) {
      if (error.status === 409) error.fields = { name: error.message };
      throw error;
    }
  }

  async #save(fields = this.#changes(), etag = this.item.etag) {
    try {
      if (!(await this.#isReviewed("Save", { action: "change", fields, etag }))) return;
      await api.put(this.route, fields, etag);
    } catch (error) {
      if (error.status === 412) return this.#resolveConflict();
      throw error;
    }
    toast("Saved and applied.");
    this.page.go(location.hash);
  }

  pageOf = (saved) => this.listPage + api.path`/${saved.name}`;

  /** Every field that has a value, as a new object or a connection test needs them. */
  allValues() {
    return Object.fromEntries(Object.entries(this.read()).filter(([, value]) => value !== null));
  }

  async #resolveConflict() {
    const latest = await api.get(this.route).catch((error) => {
      throw error.status === 404 ? new Error(`Someone else deleted this ${this.noun} while you were editing, so nothing was saved`) : error;
    });
    const merged = Object.fromEntries(Object.entries(this.#changes()).map(([name, value]) =>
      [name, merge([this.#pristine[name], value], [this.item[name], latest[name]])]));
    const describeItem = ([name], item, index) => this.control(name)?.describeItem?.(item, index);
    const between = (before, after) => differences(this.schema, before, after, describeItem);
    const choice = await askAboutConflict(this.noun, between(this.item, latest), between(latest, { ...latest, ...merged }));
    if (choice === "merge") await this.#save(merged, latest.etag);
    if (choice === "discard") this.page.go(location.hash);
  }

  async #delete() {
    if (!(await confirmed(`Delete ${this.item.name}?`, "This applies at once and cannot be undone.", "Delete"))) return;
    await this.attempt(async () => {
      if (!(await this.#isReviewed("Delete", { action: "delete", etag: this.item.etag }))) return;
      await api.remove(this.route, this.item.etag);
      toast(`Deleted ${this.item.name}.`);
      this.page.go(this.listPage);
    });
  }
}
