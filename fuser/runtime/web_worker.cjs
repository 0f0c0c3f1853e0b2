// The program that holds onnxruntime-web's sessions under Node, as worker.py holds onnxruntime's.
//
//     node web_worker.cjs PACKAGE THREADS
//
// Requests come on stdin and replies go to stdout. A message is the length of a header, the header in JSON,
// and the buffers whose sizes it lists. Its `body` refers to them by index.
"use strict";

const fs = require("node:fs");
const { Worker } = require("node:worker_threads");

const ort = require(process.argv[2]);
ort.env.wasm.numThreads = Number(process.argv[3]); // 0 leaves it to the runtime
ort.env.logLevel = "fatal";

// By numpy's name for the type. Without Float16Array, the runtime takes the bits of a float16.
const ARRAYS = {
  bool: Uint8Array, int8: Int8Array, uint8: Uint8Array, int16: Int16Array, uint16: Uint16Array,
  int32: Int32Array, uint32: Uint32Array, int64: BigInt64Array, uint64: BigUint64Array,
  float16: Uint16Array, float32: Float32Array, float64: Float64Array,
};
const sessions = new Map();

// The runtime has no files, and prints a profile instead. That must not land among the replies.
let printed = [];
fs.writeSync = (descriptor, text) => printed.push(text);

const functions = {
  // Opens a session with `session.Settings`, and returns the names of its outputs.
  async load(key, { model, weights }, { optimized, attributes, entries }) {
    const session = await ort.InferenceSession.create(model, {
      executionProviders: ["wasm"],
      graphOptimizationLevel: optimized ? "all" : "disabled",
      enableProfiling: Boolean(attributes.enable_profiling),
      externalData: weights,
      logSeverityLevel: 4,
      extra: entries,
    });
    sessions.set(key, session);
    return session.outputNames;
  },

  async run(key, feeds, outputs) {
    const session = sessions.get(key);
    const names = outputs.length ? outputs : session.outputNames;
    const found = await session.run(feeds, names);
    return names.map((name) => found[name]);
  },

  // The milliseconds of each session in each round. The order alternates.
  async time_in_turns(runs, rounds) {
    const times = [];
    const order = [...runs.entries()];
    while (times.length < rounds) {
      const row = [];
      for (const [index, [key, feeds]] of order) {
        const start = performance.now();
        await sessions.get(key).run(feeds);
        row[index] = performance.now() - start;
      }
      times.push(row);
      order.reverse();
    }
    return times;
  },

  // The profile as JSON.
  end_profiling(key) {
    printed = [];
    sessions.get(key).endProfiling();
    return printed.join("");
  },

  version: () => ort.env.versions.web,
};

function read(size) {
  const bytes = new Uint8Array(size);
  for (let filled = 0, count; filled < size; filled += count) {
    count = fs.readSync(0, bytes, filled, size - filled);
    if (!count) process.exit(0);
  }
  return bytes;
}

function receive() {
  const length = Buffer.from(read(4).buffer).readUInt32LE();
  const { sizes, body } = JSON.parse(Buffer.from(read(length).buffer));
  const buffers = sizes.map(read);
  const decoded = (item) => {
    if (!Array.isArray(item)) return item;
    const [kind, content, type, shape] = item;
    if (kind === "list") return content.map(decoded);
    if (kind === "map") return Object.fromEntries(content.map(([key, each]) => [key, decoded(each)]));
    if (kind === "bytes") return buffers[content];
    return new ort.Tensor(type, type === "string" ? content : new ARRAYS[type](buffers[content].buffer), shape);
  };
  return decoded(body);
}

async function send(reply) {
  const buffers = [];
  const encoded = (item) => {
    if (Array.isArray(item)) return ["list", item.map(encoded)];
    if (!(item instanceof ort.Tensor)) return item;
    const { type, data, dims } = item;
    if (type === "string") return ["tensor", data, type, dims];
    return ["tensor", buffers.push(Buffer.from(data.buffer, data.byteOffset, data.byteLength)) - 1, type, dims];
  };
  const body = encoded(reply);
  const header = Buffer.from(JSON.stringify({ sizes: buffers.map((each) => each.length), body }));
  const length = Buffer.alloc(4);
  length.writeUInt32LE(header.length);
  for (const bytes of [length, header, ...buffers]) await new Promise((done) => process.stdout.write(bytes, done));
}

async function answer(name, parameters) {
  try {
    return [true, await functions[name](...parameters)];
  } catch (error) {
    if (error instanceof WebAssembly.RuntimeError) throw error; // after a trap, the memory is not to be trusted
    return [false, String(error.message ?? error).replace(/^.*ERROR_MESSAGE: /, "")];
  }
}

async function serve() {
  process.on("SIGINT", () => {}); // Ctrl-C is for the parent to handle
  // An endless run would otherwise outlive a parent that was killed.
  const watch = `setInterval(() => process.ppid == ${process.ppid} || process.kill(process.pid, "SIGKILL"), 500)`;
  new Worker(watch, { eval: true });
  for (;;) {
    const [name, parameters] = receive();
    if (name === "close") {
      await sessions.get(parameters[0])?.release();
      sessions.delete(parameters[0]);
    } else {
      await send(await answer(name, parameters));
    }
  }
}

serve();
