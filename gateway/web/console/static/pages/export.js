import * as api from "../api.js";
import { h } from "../dom.js";
import { code, heading } from "../widgets.js";

export default async function exportPage() {
  return [
    heading("Export", {
      lead: "What was made in the console, as YAML for a config file. Secrets become ${VARIABLES} for you to set, and keys become digests.",
      actions: h("a.button.primary", { href: `${api.BASE}/export`, download: "gateway-export.yaml" }, "Download"),
    }),
    h("div.tall", code(await api.get("/export"))),
  ];
}
