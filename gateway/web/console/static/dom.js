// Strings only ever become text nodes here. The page's policy also forbids every way of parsing HTML.

const PROPERTIES = new Set(["value", "checked", "indeterminate"]);

function build(node, classes, parts) {
  if (classes.length) node.classList.add(...classes);
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  node.append(...nonEmpty(parts));
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (PROPERTIES.has(name)) node[name] = value;
    else node.setAttribute(name, value === true ? "" : value);
  }
  return node;
}

const nonEmpty = (parts) => parts.flat(Infinity).filter((part) => part || part === 0);

/** `h("a.button", {href}, "Text")`. The attributes are optional, and empty children are skipped. */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, parts);
}

export function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

const states = new WeakMap();

/** Gives a node state that outlives a redraw: what `save` returns goes to `restore` of the new node with the same key. */
export function withState(key, node, save, restore) {
  node.dataset.stateKey = key;
  states.set(node, { save, restore });
  return node;
}

function replaceKeepingState(node, children) {
  const stateful = () => node.querySelectorAll("[data-state-key]");
  const saved = new Map();
  for (const old of stateful()) {
    const key = old.dataset.stateKey;
    if (!saved.has(key)) saved.set(key, []);
    saved.get(key).push(states.get(old).save());
  }
  node.replaceChildren(...children);
  // Restoring one node can add others, such as the further rows of a list.
  const seen = new Set();
  for (let count = -1; saved.size && count < seen.size;) {
    count = seen.size;
    for (const fresh of stateful()) {
      const queue = !seen.has(fresh) && saved.get(fresh.dataset.stateKey);
      seen.add(fresh);
      if (queue?.length) states.get(fresh).restore(queue.shift());
    }
  }
}

/** Replaces a node's children. State and the keyboard's focus move to the matching new elements; else the focus goes to the node. */
export function fill(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement;
  replaceKeepingState(node, nonEmpty(children));
  if (focused && focused !== node) {
    const identity = (other) => other.dataset.focusKey ?? other.ariaLabel ?? other.getAttribute("href") ?? other.textContent;
    const successor = [...node.querySelectorAll(focused.tagName)].find((n) => identity(n) === identity(focused));
    if (!successor) node.tabIndex = -1;
    (successor ?? node).focus({ preventScroll: true });
  }
  return node;
}

/** Gives a control a key, so that after a redraw the focus passes to the control with the same key. */
export function withFocusKey(key, node) {
  node.dataset.focusKey = key;
  return node;
}

let lastId = 0;
export const newId = () => `id-${++lastId}`;

export function debounce(action, ms) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, ms);
  };
}
