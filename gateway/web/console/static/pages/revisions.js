import * as api from "../api.js";
import { fill, h } from "../dom.js";
import { diff, disclosure, empty, heading, list, tag, time } from "../widgets.js";

export default async function revisions(page) {
  const body = h("div");
  function row(revision, isNewest) {
    const node = disclosure(
      [h("span.muted.nowrap", `#${revision.number}`), h("span.person", revision.summary), tag(revision.author), h("span.muted.apart.nowrap", time(revision.at))],
      async () => {
        const { diff: text } = await api.get(api.path`/revisions/${revision.number}`);
        if (text) return diff(text);
        return h("p.muted", revision.number === 1 ? "The gateway started empty." : "No difference shows. Secrets are masked, so one of them may have changed.");
      });
    node.open = isNewest;
    return node;
  }
  await page.live(5000, () => api.items("/revisions"), (all) =>
    fill(body, all.length ? list(all, (revision) => row(revision, revision === all[0])) : empty("No revisions yet", "Changes are listed here.")));
  return [heading("Revisions", { lead: "Every change to the config, from the file or the console. Secrets are masked." }), body];
}
