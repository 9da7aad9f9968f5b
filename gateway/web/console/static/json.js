// JSON that keeps its digits: a plain parse would round an id above 2^53.

export function parse(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}

export const pretty = (value) => JSON.stringify(value, null, 2);
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);

const withSortedKeys = (_, value) => (isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value);
/** Whether two values are equal as JSON, whatever the order of their keys. */
export const same = (a, b) => JSON.stringify(a, withSortedKeys) === JSON.stringify(b, withSortedKeys);

/** Indents JSON text without parsing it, so every digit and escape stays as written. */
export function indent(text) {
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.min(depth, 12));
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[{}[\]]|, ?/g, (token) => {
    if (token === "{" || token === "[") return depth++, token + newLine();
    if (token === "}" || token === "]") return depth--, newLine() + token;
    return token[0] === "," ? "," + newLine() : token;
  });
}
