#!/usr/bin/env node
// Serves the network that export.py has written, on loopback.
//
//   node serve.mjs spirals.mlir tpu:0 8000
//   curl localhost:8000 -d '[[-0.42, 0.91]]'

import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { Accelerator, Model } from "chipmux";

const LARGEST_REQUEST_BYTES = 65536;

const [path = "spirals.mlir", id, port = "8000"] = process.argv.slice(2);
const model = await start().catch(giveUp);
const [batch = 0, width = 0] = model.inputs[0]?.shape ?? [];

/** @returns {never} */
function giveUp(/** @type {Error & { fix?: string }} */ error) {
  console.error([error.message, error.fix].filter(Boolean).join("\n"));
  process.exit(1);
}

async function start() {
  if (!/^\d+$/.test(port) || Number(port) > 65535)
    throw new Error(`"${port}" is not a port. Give a number, such as 8000.`);
  const loaded = await Model.load(path);
  await loaded.launch(new Accelerator(id), { maxPending: 256 });
  return loaded;
}

/** For each point, the chance that it lies on each spiral. */
async function predict(/** @type {unknown} */ points) {
  const isPoint = (/** @type {unknown} */ point) =>
    Array.isArray(point) && point.length === width && point.every(Number.isFinite);
  if (!Array.isArray(points) || points.length > batch || !points.every(isPoint)) {
    throw new Error(`Send a list of at most ${batch} points, each of ${width} numbers.`);
  }
  const input = new Float32Array(batch * width);
  input.set(points.flat());
  const [{ data, shape }] = /** @type {[import("chipmux").HostArray<Float32Array>]} */ (await model.infer([input]));
  const classes = Number(shape[1]);
  return points.map((_, row) => [...data.subarray(row * classes, (row + 1) * classes)]);
}

const server = createServer(async (request, response) => {
  try {
    if (!(Number(request.headers["content-length"]) <= LARGEST_REQUEST_BYTES))
      throw new Error("POST a short list of points.");
    response.end(`${JSON.stringify(await predict(await json(request)))}\n`);
  } catch (error) {
    const { code, message } = /** @type {import("chipmux").ChipmuxError} */ (error);
    response.writeHead(code === "QUEUE_FULL" ? 503 : code ? 500 : 400).end(`${message}\n`);
  }
});
server.on("error", giveUp);
server.listen(Number(port), "127.0.0.1", () => console.error(`Listening on 127.0.0.1:${port}`));
