// Each button calls the tool that it is named after, by the server's own name.
import { App } from "@modelcontextprotocol/ext-apps";

const show = (text) => (document.querySelector("output").textContent = text);
const app = new App({ name: "counter", version: "1" });
app.ontoolresult = (result) => show(result.content[0].text);
for (const button of document.querySelectorAll("button")) {
  button.onclick = () =>
    app.callServerTool({ name: button.textContent, arguments: {} }).then(
      (result) => show(result.content[0].text),
      (error) => show(error.message),
    );
}
app.connect();
