// Preloaded into Node, so that a mock server that names no address listens on loopback alone.
const { Server } = require("node:net");
const listen = Server.prototype.listen;

Server.prototype.listen = function (port, ...rest) {
  if (!/^\d+$/.test(String(port)) || typeof rest[0] === "string") return listen.call(this, port, ...rest);
  // Naming a host makes `listen` asynchronous, but the mocks read their port straight after it.
  const bound = require("node:net")._createServerHandle("127.0.0.1", Number(port), 4);
  if (typeof bound === "number") throw new Error(`cannot listen on 127.0.0.1:${port}`);
  return listen.call(this, bound, ...rest);
};
