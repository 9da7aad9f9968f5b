// Forms for new objects have routes of their own, since "new" is a name that a server may have.

import { ApiError } from "../api.js";
import { heading } from "../widgets.js";
import { apiForm } from "./api-form.js";
import { groupForm } from "./group-form.js";
import { serverForm } from "./server-form.js";

const FORMS = new Map([
  ["server", ["Add a server", serverForm, ["#/servers", "Servers"]]],
  ["api", ["Add an OpenAPI document", apiForm, ["#/servers", "Servers"]]],
  ["group", ["Add a key group", groupForm, ["#/groups", "Key groups"]]],
]);

export default async function add(page) {
  if (!FORMS.has(page.parts[0])) throw new ApiError(404, { message: "There is no such page." });
  const [title, makeForm, back] = FORMS.get(page.parts[0]);
  const form = await makeForm(page);
  form.querySelector("input").autofocus = true;
  return [heading(title, { back }), form];
}
