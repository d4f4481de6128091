import { closeSync, existsSync, fstatSync, openSync, readSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { ChipmuxError, errnoOf, messageOf, usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import type { HostArray, ValueInfo } from "../../compute/array/values.js";
import { isSameFile } from "../same-file.js";
import { type ByteSource, formatNpy, hasNpyForm, readNpy } from "./npy.js";

const LONGEST_STEM = 60;

/**
 * The file for each input. An operand is `NAME=FILE`, a file named after its input, or else the next input's file.
 * @param overridable Inputs with a default, which only `NAME=FILE` replaces.
 */
export function assignFiles(
  operands: readonly string[],
  inputs: readonly ValueInfo[],
  overridable: readonly ValueInfo[] = [],
): Map<string, string> {
  const names = inputs.map(({ name }) => name);
  const fix = `Give an .npy file for each of ${names.join(", ")}: in that order, or as NAME=FILE.`;
  const files = new Map<string, string>();
  const unnamed: string[] = [];
  for (const operand of operands) {
    const explicit = [...names, ...overridable.map(({ name }) => name)].find((name) => operand.startsWith(`${name}=`));
    const name = explicit ?? names.find((candidate) => basename(operand).replace(/\.npy$/i, "") === candidate);
    if (name === undefined && operand.includes("=") && !existsSync(operand)) {
      throw usageError(`the model has no input "${operand.slice(0, operand.indexOf("="))}"`, fix);
    }
    if (name !== undefined && files.has(name)) throw usageError(`input "${name}" is given twice`, fix);
    if (name === undefined) unnamed.push(operand);
    else files.set(name, explicit === undefined ? operand : operand.slice(name.length + 1));
  }
  const open = inputs.filter(({ name }) => !files.has(name));
  if (unnamed.length > open.length || open.slice(unnamed.length).some(({ optional }) => !optional)) {
    throw usageError(`the model takes ${plural(names.length, "input")}, but got ${operands.length}`, fix);
  }
  for (const [index, path] of unnamed.entries()) files.set((open[index] as ValueInfo).name, path);
  return files;
}

export function readArray(path: string): HostArray {
  const fix = "Save each input with numpy.save(path, array).";
  let fd: number | undefined;
  try {
    fd = openSync(path, "r");
    return readNpy(sourceOf(fd));
  } catch (error) {
    if (error instanceof ChipmuxError) {
      throw new ChipmuxError(error.code, `${path} is too large: ${error.message}`, error.fix, { cause: error });
    }
    const problem =
      errnoOf(error) === "ENOENT"
        ? "does not exist"
        : errnoOf(error)
          ? `cannot be read (${messageOf(error)})`
          : messageOf(error);
    throw new ChipmuxError("BAD_FILE", `${path} ${problem}`, fix, { cause: error });
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

function sourceOf(fd: number): ByteSource {
  const stats = fstatSync(fd);
  return { size: stats.isFile() ? stats.size : undefined, read: (target) => readSync(fd, target) };
}

/** A file in `folder` for each output. Their names are the model author's text, so they are made safe. */
export async function planOutputFiles(
  folder: string,
  outputs: readonly ValueInfo[],
  inputPaths: readonly string[],
): Promise<string[]> {
  const unfit = outputs.find(({ dtype, container, optional }) => container || optional || !hasNpyForm(dtype));
  if (unfit) {
    const message = `output "${unfit.name}" is ${unfit.container ? `a ${unfit.container}` : unfit.dtype}, which .npy cannot hold`;
    throw new ChipmuxError("UNSUPPORTED", message, "Leave out --output, or use the library.");
  }
  const stems = outputs.map(({ name }) =>
    name
      .replace(/[^\p{L}\p{N}_.-]+/gu, "_")
      .replace(/^[.-]+/, "_")
      .slice(0, LONGEST_STEM),
  );
  const areDistinct = new Set(stems).size === stems.length;
  const paths = stems.map((stem, index) => join(folder, `${areDistinct ? "" : `${index}_`}${stem}.npy`));
  const clash = paths.find((path) => inputPaths.some((input) => isSameFile(path, input)));
  if (clash) throw usageError(`an output would overwrite the input ${clash}`, "Choose another folder with --output.");
  await mkdir(folder, { recursive: true }).catch(cannotWrite(folder));
  return paths;
}

export async function writeArray(path: string, array: HostArray): Promise<void> {
  await writeFile(path, formatNpy(array)).catch(cannotWrite(path));
}

function cannotWrite(path: string): (error: unknown) => never {
  return (error) => {
    const message = `cannot write ${path} (${errnoOf(error) ?? messageOf(error)})`;
    throw new ChipmuxError("BAD_FILE", message, "Choose another folder with --output.", { cause: error });
  };
}
