import * as api from "../api.js";
import { h } from "../dom.js";
import { card, code, heading, link, table } from "../widgets.js";

export default async function exportPage() {
  const [yaml, documents] = await Promise.all([api.get("/export"), api.items("/documents")]);
  const download = ({ api: name, filename }) =>
    h("a.button.small", { href: api.BASE + api.path`/apis/${name}/document`, download: filename, "aria-label": `Download ${filename}` }, "Download");
  return [
    heading("Export", {
      lead: "What was made in the console, as YAML for a config file. Secrets become ${VARIABLES} for you to set, and keys become digests.",
      actions: h("a.button.primary", { href: `${api.BASE}/export`, download: "gateway-export.yaml" }, "Download"),
    }),
    documents.length > 0 && card("Uploaded documents", h("p.muted", "Save these beside the config file, under these names."), table([
      ["API", ({ api: name }) => link(api.path`#/apis/${name}`, name), "name"],
      ["File", ({ filename }) => h("code", filename)],
      ["", download, "num"],
    ], documents)),
    h("div.tall", code(yaml)),
  ];
}
