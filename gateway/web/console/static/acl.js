// Turns a checkbox's change into the smallest change to an ACL's lists.

import { globMatches } from "./glob.js";

function covers(pattern, server, tool) {
  const [serverGlob, ...rest] = (pattern === "*" ? "*.*" : pattern).split(".");
  return globMatches(serverGlob, server.name) && globMatches(rest.join("."), tool);
}

/** Edits the three list controls of an ACL. A tick removes no denial but the one that unticking the same box just made. */
export class AclTicks {
  #lists;
  #fromUnticks = new Set();

  constructor(lists) {
    this.#lists = lists;
    // A denial that is removed by hand and typed again is no longer an untick's.
    lists.denied_tools.input.addEventListener("input", () => {
      const written = lists.denied_tools.read();
      this.#fromUnticks = new Set(written.filter((pattern) => this.#fromUnticks.has(pattern)));
    });
  }

  /** The denials of a tool that ticking the box of `pattern` would leave in place. */
  lastingDenials(server, tool, pattern) {
    const isUndone = (denial) => denial === pattern && this.#fromUnticks.has(denial);
    return this.#lists.denied_tools.read().filter((denial) => !isUndone(denial) && covers(denial, server, tool));
  }

  setTool(server, tool, allow) {
    const name = `${server.name}.${tool}`;
    const others = this.#lists.allowed_tools.read().filter((pattern) => pattern !== name);
    if (allow) this.#allow(name, this.#isGranted(server, tool));
    else if (this.#isGranted(server, tool, others)) this.#deny(name);
    else this.#lists.allowed_tools.write(others);
  }

  setServer(server, tools, allow) {
    const whole = `${server.name}.*`;
    const open = tools.filter((tool) => !this.lastingDenials(server, tool, whole).length);
    const others = this.#lists.allowed_tools.read().filter((pattern) => !pattern.startsWith(`${server.name}.`));
    const granted = open.filter((tool) => this.#isGranted(server, tool, others));
    this.#lists.allowed_tools.write(others);
    if (allow) this.#allow(whole, granted.length === open.length);
    else if (granted.length) this.#deny(whole);
  }

  lift(denial) {
    const { denied_tools: denied } = this.#lists;
    denied.write(denied.read().filter((pattern) => pattern !== denial));
    this.#fromUnticks.delete(denial);
  }

  #allow(pattern, isGranted) {
    const { allowed_tools: allowed } = this.#lists;
    if (this.#fromUnticks.has(pattern)) this.lift(pattern);
    if (!isGranted) allowed.write([...allowed.read(), pattern]);
  }

  #deny(pattern) {
    const { denied_tools: denied } = this.#lists;
    if (denied.read().includes(pattern)) return;
    denied.write([...denied.read(), pattern]);
    this.#fromUnticks.add(pattern);
  }

  #isGranted(server, tool, patterns = this.#lists.allowed_tools.read()) {
    const tags = this.#lists.allowed_tags.read();
    return server.tags.some((tag) => tags.includes(tag)) || patterns.some((pattern) => covers(pattern, server, tool));
  }
}
