import { extname, resolve } from "node:path";
import { isAnyArrayBuffer } from "node:util/types";
import { PbfReader } from "pbf";
import { ChipmuxError, orUndefined, usageError } from "../../common/errors.js";
import { discardArray } from "../../host/free-memory.js";
import { describe } from "../array/describe.js";
import { bytesOf, isTypedArray } from "../array/dtype.js";
import type { ModelFormat, ModelSource } from "../driver.js";
import { PROGRAM_FILE_START } from "../drivers/pjrt/program-file.js";
import { type Content, contentOf, GIT_LFS_POINTER, headAt, withContent } from "../files/content.js";
import { pathFrom, unreadable } from "../files/paths.js";
import { ONNX } from "../onnx/schema.js";

export const MODEL_FORMATS: readonly ModelFormat[] = ["onnx", "stablehlo", "pjrt", "mxq"];

const BY_EXTENSION: Record<string, ModelFormat> = {
  ".onnx": "onnx",
  ".mlir": "stablehlo",
  ".mlirbc": "stablehlo",
  ".pjrt": "pjrt",
  ".mxq": "mxq",
};
/** The length of a header in 64 bits, and the start of its JSON. */
const SAFETENSORS = /^.{4}\0{4}\s*\{\s*["}]/s;
/** More top-level fields than any exporter writes. The rest of the check is left to the runtime. */
const MOST_FIELDS_CHECKED = 200;

/** Finds out what a model is, and refuses at once what is plainly none. */
export async function readSource(given: unknown, format: ModelFormat | undefined): Promise<ModelSource> {
  if (isTypedArray(given) || isAnyArrayBuffer(given)) {
    // A copy, since the caller is free to change or transfer theirs.
    const bytes = new Uint8Array(isTypedArray(given) ? bytesOf(given) : given.byteLength ? new Uint8Array(given) : []);
    return {
      name: "the model",
      bytes,
      size: bytes.length,
      format: await checkFormat("the model", contentOf(bytes), format),
    };
  }
  const name = pathFrom(given);
  if (name === undefined) {
    throw usageError(`expected a model's path or bytes, but got ${describe(given)}`, "Download a remote model first.");
  }
  try {
    const [path, named] = [resolve(name), format ?? BY_EXTENSION[extname(name).toLowerCase()]];
    return await withContent({ path }, async (content) => ({
      name,
      path,
      size: content.size,
      format: await checkFormat(name, content, named),
    }));
  } catch (error) {
    throw unreadable(`the model ${name}`, error);
  }
}

/** Nothing may read the source from then on. */
export function discardSource(source: ModelSource | undefined): void {
  if (source && "bytes" in source) discardArray(source.bytes);
}

async function checkFormat(name: string, content: Content, named: ModelFormat | undefined): Promise<ModelFormat> {
  const head = (await headAt(content, 0)).toString("latin1");
  const format = named ?? formatByContent(head);
  const refuse = (given: string, fix: string) =>
    new ChipmuxError("BAD_MODEL", `expected ${format === "onnx" ? "an ONNX" : "a"} model, but ${name} ${given}`, fix);
  if (content.size === 0) throw refuse("is empty", "Download or export it again.");
  if (GIT_LFS_POINTER.test(head)) throw refuse("is a Git LFS pointer", "Fetch it with `git lfs pull`.");
  if (SAFETENSORS.test(head) || name.endsWith(".safetensors.index.json")) {
    const fix = "Read its tensors with `loadSafetensors`, or export the model to ONNX.";
    throw refuse("is a safetensors checkpoint, which has weights but no program", fix);
  }
  if (format !== "onnx" || (await isWholeOnnx(content))) return format;
  const hint = named ? "" : ' For a model of Mobilint\'s, end its name in .mxq or pass { format: "mxq" }.';
  throw refuse("is cut short, damaged or something else", `Download it again, or export it to ONNX.${hint}`);
}

function formatByContent(head: string): ModelFormat {
  if (head.startsWith(PROGRAM_FILE_START)) return "pjrt";
  return /^(ML\xefR|(\xef\xbb\xbf)?\s*(module|func\.func|#loc|\/\/))/.test(head) ? "stablehlo" : "onnx";
}

/** Whether the top-level protobuf fields include a graph and end where the content does. */
async function isWholeOnnx(content: Content): Promise<boolean> {
  const { size } = content;
  const graphField = ONNX.numberOf("Model", "graph");
  let position = 0;
  let hasGraph = false;
  for (let fields = 0; position < size; fields++) {
    if (fields === MOST_FIELDS_CHECKED) return hasGraph;
    const reader = new PbfReader(await headAt(content, position));
    const tag = orUndefined(() => {
      const value = reader.readVarint();
      reader.skip(value);
      return value;
    });
    if (!tag) return false;
    hasGraph ||= tag >> 3 === graphField;
    position += reader.pos;
  }
  return hasGraph && position === size;
}
