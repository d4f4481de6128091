import { realpathSync } from "node:fs";
import { relative } from "node:path";
import { fileURLToPath } from "node:url";
import { messageOf, orUndefined, usageError } from "../common/errors.js";
import { shellJoin } from "../common/text.js";
import { checkCommand } from "../job/options.js";
import type { WorkingFolder } from "./folder.js";
import type { Task } from "./protocol.js";
import { packValue } from "./values.js";

/** In base64, this stays below the 100 MiB that Ray takes at once. */
const MOST_ARGUMENT_MIB = 64;

/** A path, or a `file:` URL such as `import.meta.resolve` gives. */
export type ModulePath = string | URL;

export function commandTask(command: readonly string[]): Task {
  checkCommand(command);
  return { type: "command", command };
}

/**
 * @internal
 * @param folder What is uploaded. With none, the module's path is taken to be one on the hosts.
 */
export function functionTask(folder: WorkingFolder | undefined, module: ModulePath, name: string, args: unknown): Task {
  if (!(typeof module === "string" || module instanceof URL) || typeof name !== "string" || !Array.isArray(args))
    throw usageError("a call needs a module, an export's name and a list of arguments", 'Try "./job.js", "train", [].');
  const path = String(module).startsWith("file:") ? fileURLToPath(module) : String(module);
  // The hosts get this Node.
  if (/\.[cm]?ts$/.test(path) && !Reflect.get(process.features, "typescript"))
    throw usageError(`Node ${process.version} cannot import ${path}`, "Compile it, and name the JavaScript file.");
  return { type: "function", module: folder ? uploadedName(folder, path) : path, name, args: packArguments(args) };
}

function uploadedName(folder: WorkingFolder, path: string): string {
  const real = orUndefined(() => realpathSync(path));
  if (!real) throw usageError(`there is no module ${path}`, "Give its path from the working directory, or its URL.");
  const name = relative(folder.path, real);
  if (folder.files.some((file) => file.name === name)) return name;
  const fix = "Upload a folder that holds it. If git ignores it, let it through with a ! line in .chipmuxignore.";
  throw usageError(`${path} is not among the files that are uploaded from ${folder.path}`, fix);
}

function packArguments(args: unknown[]): string {
  const packed = serialize(args);
  if (Buffer.byteLength(packed, "base64") <= MOST_ARGUMENT_MIB * 2 ** 20) return packed;
  const fix = "Put the data where the ranks can read it, and pass its path.";
  throw usageError(`the arguments take more than the ${MOST_ARGUMENT_MIB} MiB that can be sent`, fix);
}

function serialize(args: unknown[]): string {
  try {
    return packValue(args);
  } catch (error) {
    throw usageError(`an argument cannot be sent: ${messageOf(error)}`, "Pass only what structuredClone takes.");
  }
}

/** For `slice ls`, and each host's `chipmux queue`. */
export function describeTask(task: Task | undefined): string {
  if (task?.type === "command") return shellJoin(task.command);
  return task?.type === "function" ? `${task.name}() of ${task.module}` : "reserved";
}
