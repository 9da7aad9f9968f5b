// Applies one person's edit on top of another's.

import { isObject, same } from "./json.js";

/**
 * Each side is `[before, after]`. They have a `before` each, since a form and the API spell defaults differently.
 * Maps merge by key and lists by item. Where both sides changed one value, mine is kept.
 */
export function merge(mine, theirs) {
  const [[myBase, my], [theirBase, their]] = [mine, theirs];
  if (same(myBase, my)) return their;
  if (same(theirBase, their)) return my;
  // Another type of credential has other fields.
  if (isObject(my) && isObject(their) && my.type === their.type) {
    const at = (side, key) => side.map((value) => (isObject(value) && Object.hasOwn(value, key) ? value[key] : undefined));
    const entries = Object.keys({ ...their, ...my }).map((key) => [key, merge(at(mine, key), at(theirs, key))]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }
  if ([my, their].some(Array.isArray) && [myBase, my, their].every((value) => Array.isArray(value ?? []))) {
    const items = mergeLists(myBase ?? [], my ?? [], their ?? []);
    return items.length || (my && their) ? items : null;
  }
  return my;
}

/** What I added follows the item that it followed, and whatever they added there: their rule is met first. */
function mergeLists(base, my, their) {
  const has = (list, item) => list.some((other) => same(other, item));
  const kept = commonItems(base, my);
  const merged = their.filter((item) => has(kept, item) || !has(base, item));
  let at = 0;
  for (const item of my) {
    const found = merged.findIndex((other) => same(other, item));
    if (found >= 0) at = Math.max(at, found + 1);
    else if (!has(base, item) || (!has(kept, item) && has(their, item))) {
      while (at < merged.length && !has(base, merged[at]) && !has(my, merged[at])) at++;
      merged.splice(at++, 0, item);
    }
  }
  return merged;
}

/** The items of `after` that keep their order from `before`. The others were added or moved. */
function commonItems(before, after) {
  let from = 0;
  return after.filter((item) => {
    const found = before.findIndex((other, i) => i >= from && same(other, item));
    if (found >= 0) from = found + 1;
    return found >= 0;
  });
}
