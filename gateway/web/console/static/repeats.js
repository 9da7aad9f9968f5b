// A double-click, a double tap or a repeated Enter acts once.
//
// A busy flag on the button is not enough: by the second press the page may have been redrawn, and another
// button may be under the pointer or have the focus. So the guard belongs to the place and to the key.

const GUARD_MS = 500;
const MOVED_MS = 1000;
const root = document.documentElement;

let lastPress; // "pointer" or "key", until the user does something else
let timer;

const isGuarding = (kind) => root.dataset.guard === kind;
const isRepeatable = (target) => target.closest("[data-repeatable]");

/** Starts the guard's time afresh. It is called when an action ends too, since that is when the page changes. */
export function guardLastPress() {
  clearTimeout(timer);
  if (!lastPress) return void delete root.dataset.guard;
  root.dataset.guard = lastPress;
  timer = setTimeout(() => delete root.dataset.guard, GUARD_MS);
}

function note(press) {
  lastPress = press;
  guardLastPress();
}

function swallow(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** The stylesheet covers the spot of the last press, so a repeat lands on the body or on the open dialog. */
const hitsCover = ({ target }) => isGuarding("pointer") && target.matches("body, dialog");
/** The system may allow a double-click more time than the cover lasts. */
const isRepeatedClick = (event) => hitsCover(event) || (lastPress === "pointer" && event.detail > 1);

function onClick(event) {
  if (event.detail === 0) return; // from the keyboard
  if (isRepeatedClick(event)) return swallow(event);
  const isAction = event.target.closest("button, a") && !isRepeatable(event.target);
  if (isAction) {
    root.style.setProperty("--press-x", `${event.clientX}px`);
    root.style.setProperty("--press-y", `${event.clientY}px`);
  }
  note(isAction ? "pointer" : undefined);
}

function activates({ key, target, ctrlKey, metaKey }) {
  if (key === " ") return target.matches("button");
  return key === "Enter" && (ctrlKey || metaKey || target.matches("button, a, input, select"));
}

function onKeyDown(event) {
  if (!activates(event) || isRepeatable(event.target)) {
    if (!["Enter", "Control", "Meta"].includes(event.key)) note(undefined);
  } else if (event.repeat || isGuarding("key")) swallow(event);
  else note("key");
}

/** Makes a change. Each of `nodes()` that it moves or adds takes no click for a moment, since that was aimed at what stood there before. */
export function guardMoved(nodes, change) {
  const top = (node) => node.getBoundingClientRect().top;
  const before = new Map(nodes().map((node) => [node, top(node)]));
  const hasMoved = (node) => node.isConnected && (!before.has(node) || Math.abs(top(node) - before.get(node)) > 1);
  change();
  for (const node of nodes().filter(hasMoved)) {
    const mark = (node.dataset.moved = String(performance.now()));
    setTimeout(() => node.dataset.moved === mark && delete node.dataset.moved, MOVED_MS);
  }
}

export function guardAgainstRepeats() {
  const capture = { capture: true };
  addEventListener("click", onClick, capture);
  addEventListener("mousedown", (event) => isRepeatedClick(event) && event.preventDefault(), capture); // keeps the focus
  addEventListener("keydown", onKeyDown, capture);
  addEventListener("input", () => note(undefined), capture);
}
