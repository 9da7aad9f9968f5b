import { logIn } from "../api.js";
import { labelled, textControl } from "../controls.js";
import { h } from "../dom.js";
import { shortForm } from "../editor.js";

export const brand = () => h("div.brand", h("img", { src: "/console/static/icon.svg", alt: "" }), "MCP Gateway");

/** Covers the page until the login succeeds, so the address and any edit beneath are kept. */
export function askForLogin() {
  return new Promise((resolve) => {
    const token = labelled(textControl("", { type: "password", blank: "" }), { label: "Admin token", wide: true });
    token.input.autocomplete = "current-password";
    let isDone = false;
    async function submit(values) {
      try {
        await logIn(values.token);
      } catch (error) {
        if (error.status === 401) error.fields = { token: "That is not the admin token." };
        throw error;
      }
      isDone = true;
      cover.close();
      cover.remove();
      resolve();
    }
    const cover = h("dialog.login", { "aria-label": "Log in", onclose: () => isDone || cover.showModal() },
      h("div.stack", brand(),
        h("section.card", h("h1", "Log in"), shortForm({ token }, submit, h("button.primary", "Log in"))),
        h("p.muted", "The gateway printed the token when it first started, unless its config sets ", h("code", "admin_token"),
          ". If it is lost, run ", h("code", "gateway.pyz admin-token reset"), " on the host.")));
    document.body.append(cover);
    cover.showModal();
  });
}
