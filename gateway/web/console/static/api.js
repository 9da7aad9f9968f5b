import { parse } from "./json.js";

/** The path under which the gateway is served: empty, or that of its public_url. */
export const ROOT = new URL("../..", import.meta.url).pathname.slice(0, -1);
export const BASE = `${ROOT}/console/api`;

/** An error reply of the admin API. `fields` maps each refused field to its message. */
export class ApiError extends Error {
  constructor(status, { code, message, fields }) {
    super(message);
    this.status = status;
    this.code = code;
    this.fields = fields ?? {};
  }
}

/** A path whose interpolated parts are escaped. It serves for links too. */
export const path = (literals, ...names) => String.raw(literals, ...names.map(encodeURIComponent));

export function withQuery(route, query) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return text ? `${route}?${text}` : route;
}

/** Who is logged in. `person` and `person_id` are null for the admin token. */
export const session = {};
export const isAdmin = () => session.role === "admin";
/** `access` is "admin", "auditor" or "everyone", as on the API's routes, which have the last word. */
export const may = (access) => isAdmin() || access === "everyone" || access === session.role;

// A connection that went dead would otherwise stop a page's refreshing for good.
const READ_TIMEOUT_MS = 60_000;

let csrf;
let askForLogin;
let loggingIn;

async function send(method, route, body, etag) {
  const headers = { "content-type": "application/json" };
  if (csrf) headers["x-csrf-token"] = csrf;
  if (etag) headers["if-match"] = etag;
  let response, text;
  try {
    const signal = method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : undefined;
    response = await fetch(BASE + route, { method, headers, signal, body: body && JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw new ApiError(0, { message: "The gateway cannot be reached." });
  }
  const content = text && response.headers.get("content-type")?.includes("json") ? parse(text) : text;
  if (response.ok) return content;
  throw new ApiError(response.status, content.error ?? { message: `The answer was HTTP ${response.status}.` });
}

/** What one person began is never sent as another, and the menu belongs to one role. So a change starts afresh. */
function adopt({ csrf: token, ...who }) {
  if ("role" in session && (who.person_id !== session.person_id || who.role !== session.role)) {
    location.reload();
    throw new ApiError(401, { message: "The login has changed. Reload the page." });
  }
  csrf = token;
  Object.assign(session, who);
}

/** Uses the browser's login, which another tab may have renewed, or else asks for one. */
function renewSession() {
  loggingIn ??= send("GET", "/session")
    .catch((error) => (error.status === 401 ? askForLogin().then(() => send("GET", "/session")) : Promise.reject(error)))
    .then(adopt)
    .finally(() => (loggingIn = undefined));
  return loggingIn;
}

/** A request that was refused for an expired login had no effect, so it is retried after logging in. */
async function request(...parts) {
  await loggingIn;
  try {
    return await send(...parts);
  } catch (error) {
    if (error.status !== 401 && error.code !== "csrf") throw error;
    await renewSession();
    return send(...parts);
  }
}

export function openSession(ask) {
  askForLogin = ask;
  return renewSession();
}

/** `public_url` may have changed since the login. */
export const refreshSession = async () => adopt(await get("/session"));

export const logIn = (token) => send("POST", "/session", { token });
export const loginOptions = () => send("GET", "/login-options");

export const get = (route, query = {}) => request("GET", withQuery(route, query));
export const items = async (route, query) => (await get(route, query)).items;
export async function everyItem(route, query) {
  const all = [];
  let cursor;
  do {
    const page = await get(route, { ...query, cursor });
    all.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor);
  return all;
}
export const post = (route, body = {}) => request("POST", route, body);
export const put = (route, body, etag) => request("PUT", route, body, etag);
export const remove = (route, etag) => request("DELETE", route, undefined, etag);

let schemas;
export const schemaOf = async (section) => (schemas ??= await get("/config-schema"))[section];

/** Servers and APIs together, by name. `link` leads to the page of each. */
export async function upstreams() {
  const [servers, apis] = await Promise.all([items("/mcp-servers"), items("/apis")]);
  return [
    ...servers.map((s) => ({ ...s, kind: "server", link: path`#/servers/${s.name}` })),
    ...apis.map((a) => ({ ...a, kind: "api", link: path`#/apis/${a.name}` })),
  ].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
}
