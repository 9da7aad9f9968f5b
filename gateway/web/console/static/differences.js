// How two versions of an object differ, in the words of its form.

import { resolve } from "./controls.js";
import { h } from "./dom.js";
import { isObject, same } from "./json.js";
import { displayOf } from "./labels.js";

/** A list of `{path, text, replaces}`. `replaces` is false where a list only gains or loses items. */
export function differences(root, before, after, describeItem) {
  function walk(unresolved, given, path, fieldPath, labels) {
    const schema = resolve(unresolved ?? {}, root);
    const [old, now] = given.map((value) => value ?? schema.default ?? null);
    const line = (replaces, ...text) => ({ path, replaces, text: [labels.filter(Boolean).join(" › "), ...text] });
    if (same(old, now)) return [];
    if (isObject(now) && isObject(old ?? {})) {
      const lines = Object.keys({ ...old, ...now }).flatMap((key) => {
        const inner = schema.properties?.[key];
        const innerPath = [...fieldPath, inner ? key : "*"];
        const label = inner ? displayOf(innerPath.join(".")).label : key;
        return walk(inner ?? schema.additionalProperties, [old?.[key], now[key]], [...path, key], innerPath, [...labels, label]);
      });
      return old || lines.length ? lines : [line(true, " is added")];
    }
    if ([old, now].every((value) => Array.isArray(value ?? []))) {
      const describe = (item, i) => describeItem(path, item, i) ?? h("code", typeof item === "string" ? item : JSON.stringify(item));
      const only = (list, other, verb) => (list ?? []).flatMap((item, i) =>
        (other?.some((another) => same(another, item)) ? [] : [line(false, `: ${verb} `, describe(item, i))]));
      const lines = [...only(old, now, "removed"), ...only(now, old, "added")];
      return lines.length || !now?.length ? lines : [line(true, ": in another order")];
    }
    if (now === null) return [line(true, " is removed")];
    if (schema.writeOnly && !/^https?:/.test(now)) return [line(true, " has a new value")];
    const named = displayOf(fieldPath.join(".")).names?.[now] ?? (typeof now === "boolean" && (now ? "on" : "off"));
    return [line(true, " is now ", named || h("code", typeof now === "string" ? now || "empty" : JSON.stringify(now)))];
  }
  const fieldsOf = (item) => Object.fromEntries(Object.keys(root.properties).map((name) => [name, item[name]]));
  return walk(root, [fieldsOf(before), fieldsOf(after)], [], [], []);
}

/** Whether one difference overwrites another: they concern the same value, or one holds the other. */
export function overwrites(mine, theirs) {
  const shared = Math.min(mine.path.length, theirs.path.length);
  return mine.replaces && same(mine.path.slice(0, shared), theirs.path.slice(0, shared));
}
