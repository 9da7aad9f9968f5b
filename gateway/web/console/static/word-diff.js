// A unified diff with the words that changed marked.

import { h } from "./dom.js";

const MAX_COMPARISONS = 1_000_000;
const TOKEN = /[\p{L}\p{N}_]+|\s+|./gsu;

/** For two lists of tokens, the places in each of a longest sequence that they share. */
function shared(before, after) {
  const [inBefore, inAfter] = [new Set(), new Set()];
  const keep = (i, j) => inBefore.add(i) && inAfter.add(j);
  let [start, endBefore, endAfter] = [0, before.length, after.length];
  while (start < endBefore && start < endAfter && before[start] === after[start]) keep(start, start++);
  while (start < endBefore && start < endAfter && before[endBefore - 1] === after[endAfter - 1]) keep(--endBefore, --endAfter);
  const [rows, columns] = [endBefore - start, endAfter - start];
  if (!rows || !columns || rows * columns > MAX_COMPARISONS) return [inBefore, inAfter]; // the whole middle is marked

  const lengths = Array.from({ length: rows + 1 }, () => new Uint16Array(columns + 1));
  const matches = (i, j) => before[start + i] === after[start + j];
  for (let i = rows - 1; i >= 0; i--) {
    for (let j = columns - 1; j >= 0; j--) lengths[i][j] = matches(i, j) ? lengths[i + 1][j + 1] + 1 : Math.max(lengths[i + 1][j], lengths[i][j + 1]);
  }
  for (let i = 0, j = 0; i < rows && j < columns;) {
    if (matches(i, j)) keep(start + i++, start + j++);
    else if (lengths[i + 1][j] >= lengths[i][j + 1]) i++;
    else j++;
  }
  return [inBefore, inAfter];
}

/** Draws lines of tokens. Those that are not `kept` go into elements named `mark`, and so does a space between two such. */
function drawLines(lines, kept, sign, kind, mark) {
  let place = 0;
  return lines.map((tokens) => {
    const changed = tokens.map(() => !kept.has(place++));
    const runs = [];
    tokens.forEach((token, i) => {
      const isMarked = changed[i] || (token === " " && changed[i - 1] === true && changed[i + 1] === true);
      if (runs.at(-1)?.isMarked === isMarked) runs.at(-1).text += token;
      else runs.push({ isMarked, text: token });
    });
    return h(`div.${kind}`, sign, runs.map(({ isMarked, text }) => (isMarked ? h(mark, text) : text)));
  });
}

function drawChange(lines) {
  const [removed, added] = ["-", "+"].map((sign) => lines.filter((line) => line[0] === sign).map((line) => line.slice(1).match(TOKEN) ?? []));
  const [inRemoved, inAdded] = shared(removed.flat(), added.flat());
  return [drawLines(removed, inRemoved, "-", "removed", "del"), drawLines(added, inAdded, "+", "added", "ins")];
}

export function wordDiff(text) {
  const blocks = [];
  for (const line of text.replace(/^--- .*\n\+\+\+ .*\n/, "").trimEnd().split("\n")) {
    if (!/^[-+]/.test(line)) blocks.push(line.startsWith("@") ? h("div.muted", "…") : h("div", line || " "));
    else if (Array.isArray(blocks.at(-1))) blocks.at(-1).push(line);
    else blocks.push([line]);
  }
  return h("div.in-full", h("pre.diff", blocks.map((block) => (Array.isArray(block) ? drawChange(block) : block))));
}
