import { realpath, stat } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { sum } from "../../../../common/collections.js";
import type { Span } from "../../../onnx/protobuf.js";
import { type Graph, type Model, ONNX, type Setting } from "../../../onnx/schema.js";

/**
 * The folder in which a copy of the model at `path` finds its external weights.
 *
 * The runtime refuses a link that leads out of that folder. Given a path, it makes an exception for a model that is a link
 * to the same place, as in Hugging Face's cache. A copy has no path, so there it has to name the files behind the links.
 * @param replacements Receives the new names.
 */
export async function locateWeights(
  model: Model,
  path: string,
  replacements: Map<Span, Uint8Array[]>,
): Promise<string> {
  const [folder, realFolder] = [await realpath(dirname(path)), dirname(await realpath(path))];
  if (folder === realFolder) return folder;
  const locations = locationsOf(model);
  const realNames = new Map<string | undefined, string>();
  for (const name of new Set(locations.map(({ value }) => value))) {
    const realName = relative(realFolder, await realpath(join(folder, name ?? "")).catch(() => "/"));
    if (realName.startsWith("..")) return folder;
    realNames.set(name, realName);
  }
  for (const { span, value } of locations) {
    replacements.set(span, [ONNX.encode("Setting", { key: "location", value: realNames.get(value) })]);
  }
  return realFolder;
}

/** The size of the files that hold them. The runtime reports any that is missing. */
export async function sizeOfExternalWeights(model: Model, path: string): Promise<number> {
  const names = new Set(locationsOf(model).map(({ value = "" }) => value));
  const sizeOf = (name: string) =>
    stat(join(dirname(path), name)).then(
      ({ size }) => size,
      () => 0,
    );
  return sum(await Promise.all([...names].map(sizeOf)));
}

function locationsOf({ graph = {}, functions = [] }: Model): Setting[] {
  return [graph, ...functions].flatMap(locationsIn);
}

function locationsIn({ nodes = [], weights = [] }: Pick<Graph, "nodes" | "weights">): Setting[] {
  const attributes = nodes.flatMap((node) => node.attributes ?? []);
  const own = [...weights, ...attributes.map(({ tensor }) => tensor)].flatMap((weight) => weight?.storage ?? []);
  const inner = attributes.flatMap(({ graph }) => (graph ? locationsIn(graph) : []));
  return [...own.filter(({ key }) => key === "location"), ...inner];
}
