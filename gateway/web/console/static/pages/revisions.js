import * as api from "../api.js";
import { h } from "../dom.js";
import { diff, disclosure, empty, heading, list, muted, tag, time } from "../widgets.js";

export default async function revisions() {
  const all = await api.items("/revisions");
  function row(revision) {
    const node = disclosure(
      [muted(`#${revision.number}`), h("span.clip", revision.summary), tag(revision.author), h("span.muted.apart", time(revision.at))],
      async () => {
        const { diff: text } = await api.get(api.path`/revisions/${revision.number}`);
        if (text) return diff(text);
        return h("p.muted", revision.number === 1 ? "The gateway started empty." : "No difference shows. Secrets are masked, so one of them may have changed.");
      });
    node.open = revision === all[0];
    return node;
  }
  return [heading("Revisions", { lead: "Every change to the config, from the file or the console. Secrets are masked." }),
    all.length ? list(all, row) : empty("No revisions yet", "Changes are listed here.")];
}
