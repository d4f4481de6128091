// Gives the same feeds to onnxruntime-node and to chipmux, and prints for each what the two made of it.
// Arguments: chipmux's entry point, and a folder of models that give each input back.
import ort from "onnxruntime-node";

const [entry, folder] = process.argv.slice(2);
const { Accelerator, Model } = await import(entry);
const { Tensor } = ort;
const device = new Accelerator("cpu:0");

const floats = (...dims) =>
  new Tensor(
    Float32Array.from({ length: dims.reduce((a, b) => a * b, 1) }, (_, n) => n + 1),
    dims,
  );
const plain = (data, dims) => ({ type: "float32", data, dims, location: "cpu" });
const NUMBERS = "float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split(" ");

/** As in Transformers.js: getters over a wrapped tensor, behind a proxy for indexing. */
function wrapped(inner) {
  const getters = ["type", "dims", "data", "size", "location"].map((key) => [key, { get: () => inner[key] }]);
  return new Proxy(
    Object.create(Object.create(null, Object.fromEntries(getters)), { ort_tensor: { value: inner } }),
    {},
  );
}

const halves = Uint16Array.of(0x3c00, 0xc000);
const halvesAsBits = { ...plain(halves, [2]), type: "float16" };
const CASES = [
  ...NUMBERS.map((type) => [type, type, { x: new Tensor(type, [1, 0, 1, 1], [2, 2]) }]),
  ["booleans", "bool", { x: new Tensor([true, false]) }],
  ["strings", "string", { x: new Tensor(["", "naïve 🦀"], [1, 2]) }],
  ["one string", "string", { x: new Tensor("string", ["a"], []) }],
  // From Node 24 on this holds a Float16Array, which onnxruntime-node means to take but measures as empty.
  ["float16", "float16", { x: new Tensor("float16", halves, [2]) }, { x: halvesAsBits }],
  ["float16 as bits", "float16", { x: halvesAsBits }],
  ["pixels", "uint8", { x: new Tensor(Uint8ClampedArray.of(1, 255)) }],
  ["a Buffer", "uint8", { x: new Tensor("uint8", Buffer.from("abc")) }],
  ["a scalar", "scalar", { x: floats() }],
  ["a scalar as [1]", "scalar", { x: floats(1) }],
  ["a scalar as [2, 2]", "scalar", { x: floats(2, 2) }],
  ["nothing", "float32", { x: floats(0, 3) }],
  ["a reshaped tensor", "float32", { x: floats(6).reshape([2, 3]) }],
  ["a view", "float32", { x: new Tensor(floats(5).data.subarray(1, 3)) }],
  ["a plain object", "float32", { x: plain(floats(4).data, [2, 2]) }],
  ["more data than the shape needs", "float32", { x: plain(floats(9).data, [2, 2]) }],
  ["getters", "float32", { x: wrapped(floats(2, 3)) }],
  ["surplus names", "float32", { x: floats(2), token_type_ids: floats(2), nothing: undefined, count: 3 }],
  ["surplus names of a tensor's parts", "float32", { x: floats(2), data: floats(1), dims: [1], type: "text" }],
  ["inherited names", "float32", Object.create({ x: floats(2) })],
  ["no prototype", "float32", Object.assign(Object.create(null), { x: floats(2) })],
  [
    "inputs named as a tensor's parts",
    "parts",
    { data: floats(1), shape: floats(2), dims: floats(3), type: floats(4) },
  ],
  ["an input named data", "data", { data: floats(2), shape: floats(1) }],
  ["refused: another type", "float16", { x: new Tensor("uint16", halves) }],
  ["refused: bool for uint8", "uint8", { x: new Tensor([true]) }],
  ["refused: a misspelt name", "float32", { X: floats(2) }],
  ["refused: too little data", "float32", { x: plain(floats(3).data, [2, 2]) }],
];

function summarize(outputs) {
  const bits = (data) =>
    Array.isArray(data) ? data : [...new Uint8Array(data.buffer, data.byteOffset, data.byteLength)];
  return Object.entries(outputs).map(([name, out]) => [
    name,
    out.dtype ?? out.type,
    out.shape ?? out.dims,
    bits(out.data),
  ]);
}

for (const [name, file, feeds, theirFeeds = feeds] of CASES) {
  const path = `${folder}/${file}.onnx`;
  const session = await ort.InferenceSession.create(path, { logSeverityLevel: 4 });
  const model = await Model.load(path);
  await model.launch(device);
  const runs = [() => session.run(theirFeeds), () => model.infer(feeds), async () => model.inferSync(feeds)];
  const [theirs, ...ours] = await Promise.all(runs.map((run) => run().then(summarize, () => "refused")));
  console.log(JSON.stringify({ name, theirs, ours }));
}
