// Which of an API's operations are ticked, and the `operations` setting that follows from it.

import { globMatches, isExact } from "./glob.js";

export const isRead = (operation) => ["GET", "HEAD"].includes(operation.method.toUpperCase());
const withoutNulls = (policy) => Object.fromEntries(Object.entries(policy).filter(([, value]) => value !== null));

/**
 * Ticks are kept apart from the settings and applied only when these are read, so a tick that is undone leaves no trace.
 * An operation is as the gateway describes it. One with `entryOnly` stands for a pattern, or a name that the document lacks.
 */
export class OperationTicks {
  #written;
  #patterns = [];
  #ticks = new Map();
  #offered = new Map();
  #optIns;
  #addedOptIns = new Set();

  /** `optIns` is the control of the API's `allow`. */
  constructor(written, optIns) {
    this.#written = new Map(Object.entries(written));
    this.#optIns = optIns;
    optIns.node.addEventListener("input", ({ target }) => this.#addedOptIns.delete(target.value));
  }

  /** Takes a document's operations. Returns them after a stand-in for each entry that names none, so that it can be unticked. */
  offer(operations) {
    const known = new Set(operations.map((operation) => operation.operation_id));
    const entries = [...this.#written.keys()].filter((id) => !known.has(id)).map((id) => ({ operation_id: id, method: "?", path: "", entryOnly: true }));
    this.#patterns = entries.map((entry) => entry.operation_id).filter((id) => !isExact(id));
    const all = [...entries, ...operations];
    this.#offered = new Map(all.map((operation) => [operation.operation_id, operation]));
    for (const id of this.#ticks.keys()) if (!this.#offered.has(id)) this.#ticks.delete(id);
    this.#updateOptIns();
    return all;
  }

  isOn = (operation) => this.#ticks.get(operation.operation_id) ?? this.#isOnAsWritten(operation);

  /** Ticking cannot undo a pattern that excepts the operation from another. */
  exceptedBy(operation) {
    const covering = this.#covering(operation);
    return covering.some(([, policy]) => policy.enabled) ? covering.find(([, policy]) => !policy.enabled)?.[0] : undefined;
  }

  set(operations, isOn) {
    for (const operation of operations) this.#ticks.set(operation.operation_id, isOn);
    this.#updateOptIns();
  }

  configure(operation, policy) {
    this.#written.set(operation.operation_id, policy);
    this.#ticks.delete(operation.operation_id);
  }

  /** The rows must then be offered again. */
  remove(operation) {
    this.#written.delete(operation.operation_id);
  }

  /** An entry of its own replaces the patterns', so a new one starts with their settings. A write always needs approval. */
  policyOf(operation) {
    const own = this.#written.get(operation.operation_id);
    const policy = { ...(own ?? Object.assign({}, ...this.#covering(operation).map(([, each]) => withoutNulls(each)))), enabled: this.isOn(operation) };
    if (!policy.enabled || operation.entryOnly) return policy;
    const readOnly = isRead(operation) && policy.read_only !== false;
    return { ...policy, read_only: readOnly, ...(!readOnly && { approval: "required" }) };
  }

  /** An unticked entry stays, switched off, with its approval. Removing it could hand its operation to a looser pattern. */
  read() {
    const entries = new Map(this.#written);
    for (const [id, isOn] of this.#ticks) {
      const operation = this.#offered.get(id);
      if (isOn === this.#isOnAsWritten(operation)) continue;
      if (operation.entryOnly && !isOn && isExact(id)) entries.delete(id);
      else entries.set(id, this.policyOf(operation));
    }
    return Object.fromEntries(entries);
  }

  #isOnAsWritten(operation) {
    if (this.#written.has(operation.operation_id)) return this.#written.get(operation.operation_id).enabled === true;
    const covering = this.#covering(operation);
    const isServed = operation.needs?.length ? operation.needs.every((need) => this.#optIns.read().includes(need)) : operation.supported;
    return covering.length > 0 && Boolean(isServed) && covering.every(([, policy]) => policy.enabled);
  }

  /** The patterns that decide for an operation with no entry of its own, as `[pattern, policy]`. */
  #covering(operation) {
    const id = operation.operation_id;
    if (!id || this.#written.has(id)) return [];
    return this.#patterns.filter((pattern) => globMatches(pattern, id))
      .map((pattern) => [pattern, this.policyOf(this.#offered.get(pattern))])
      .filter(([, policy]) => isRead(operation) || !(policy.enabled && policy.read_only));
  }

  /** An opt-in that a tick added goes when no ticked operation needs it. */
  #updateOptIns() {
    const chosen = [...this.#offered.values()].filter(({ operation_id: id }) => this.#ticks.get(id) ?? this.#written.get(id)?.enabled);
    const needed = new Set(chosen.flatMap((operation) => operation.needs ?? []));
    const byTicks = chosen.filter(({ operation_id: id }) => this.#ticks.has(id)).flatMap((operation) => operation.needs ?? []);
    for (const need of byTicks.filter((each) => !this.#optIns.read().includes(each))) {
      this.#addedOptIns.add(need);
      this.#optIns.set(need, true);
    }
    for (const added of [...this.#addedOptIns].filter((each) => !needed.has(each))) {
      this.#addedOptIns.delete(added);
      this.#optIns.set(added, false);
    }
  }
}
