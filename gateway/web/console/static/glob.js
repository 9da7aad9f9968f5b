// The gateway's wildcard patterns: * is any run of characters, and ? any one.

export const isExact = (glob) => !/[*?]/.test(glob);

export function globMatches(glob, text) {
  if (isExact(glob)) return glob === text;
  const source = glob.replace(/[.+^${}()|[\]\\]/g, "\\$&").replace(/\*+/g, ".*").replaceAll("?", ".");
  return new RegExp(`^${source}$`, "su").test(text);
}
