// Usage: node processor.cjs ENGINE_FOLDER < requests > responses
// Gives Perfetto's engine, which is built to be a web worker, the few globals that a worker has.
const { readFileSync } = require("node:fs");
const { basename, join } = require("node:path");
const vm = require("node:vm");

const asset = (url) => readFileSync(join(process.argv[2], basename(url)));
const worker = vm.createContext({
  TextDecoder, TextEncoder, URL, performance, setTimeout, clearTimeout, crypto: globalThis.crypto,
  console: new console.Console(process.stderr),
  location: new URL("file:///engine_bundle.js"),
  WorkerGlobalScope: class {},
  XMLHttpRequest: class {
    open(method, url) { this.response = asset(url); }
    send() {}
  },
});
vm.runInContext("self = globalThis", worker);
vm.runInContext(asset("engine_bundle.js").toString(), worker);

setImmediate(() => {
  const port = { postMessage: (bytes) => process.stdout.write(Buffer.from(bytes)) };
  worker.onmessage({ data: port });
  port.onmessage({ data: vm.runInContext("Uint8Array", worker).from(readFileSync(0)) });
});
