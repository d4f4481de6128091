import { ChipmuxError } from "../../../common/errors.js";
import { plural } from "../../../common/text.js";
import { isBytecode, moduleInteger } from "./stablehlo/attributes.js";

// XLA ends the process, or waits for ever, on a few programs that its parser accepts. They are refused before it sees them.

const COLLECTIVES = [
  "all_gather",
  "all_reduce",
  "all_to_all",
  "collective_broadcast",
  "collective_permute",
  "reduce_scatter",
];
const NEED_THE_HOST = ["infeed", "outfeed", "send", "recv"];
/** What `shard_map` becomes, for Shardy and for GSPMD. */
const MANUAL_PARTS = ["manual_computation", "SPMDFullToShardShape"];
/** The faults in structure are those of programs written by hand, which are small. */
const LARGEST_TEXT_EXAMINED = 4 * 1024 * 1024;

export function screenProgram(code: Uint8Array, deviceCount = 1): void {
  const bytes = Buffer.from(code.buffer, code.byteOffset, code.length);
  const forHost = NEED_THE_HOST.find((name) => hasOperation(bytes, name));
  if (forHost) {
    const message = `it has ${forHost}, which needs another device or the host to take part`;
    throw new ChipmuxError("UNSUPPORTED", message, "Export it without callbacks.");
  }
  screenDevices(bytes, deviceCount);
  if (!isBytecode(bytes) && bytes.length <= LARGEST_TEXT_EXAMINED) screenFunctions(bytes.toString("latin1"));
}

function hasOperation(bytes: Buffer, name: string): boolean {
  // Bytecode lists its operations by name, with a version.
  const spellings = isBytecode(bytes) ? [1, 2, 3].map((n) => `\0${name}_v${n}\0`) : [`hlo.${name}`];
  return spellings.some((spelling) => bytes.includes(spelling));
}

/** One device can run a program for several as long as that has only shardings, which XLA then ignores. */
function screenDevices(bytes: Buffer, deviceCount: number): void {
  const partitions = moduleInteger(bytes, "mhlo.num_partitions") ?? 1;
  const forOne = "export it for one device, without pmap or shard_map";
  const fix = partitions > 1 ? `Launch it on a Mesh of ${partitions}, or ${forOne}.` : undefined;
  if (deviceCount > 1) {
    if (partitions === deviceCount && (moduleInteger(bytes, "mhlo.num_replicas") ?? 1) === 1) return;
    throw new ChipmuxError(
      "UNSUPPORTED",
      `it is partitioned for ${plural(partitions, "device")}, but the Mesh has ${deviceCount}`,
      fix ?? `Launch it on an Accelerator, or export it with in_shardings over ${deviceCount} devices.`,
    );
  }
  const isManual = partitions > 1 && MANUAL_PARTS.some((mark) => bytes.includes(mark));
  const lonely = COLLECTIVES.find((name) => hasOperation(bytes, name)) ?? (isManual ? "shard_map" : undefined);
  if (!lonely) return;
  const message = `it has ${lonely}, which needs another device to take part`;
  throw new ChipmuxError("UNSUPPORTED", message, fix ?? `Use a Mesh, or ${forOne}.`);
}

function screenFunctions(text: string): void {
  const refuse = (message: string) => new ChipmuxError("BAD_MODEL", message, "Correct the program.");
  const callees = new Map<string, string[]>();
  for (const definition of text
    .replace(/^\s*\/\/.*/gm, "")
    .split(/^\s*func\.func\b|[{}]\s*func\.func\b/m)
    .slice(1)) {
    const name = definition.match(/@("[^"]*"|[\w$.-]+)/)?.[1] ?? "";
    if (name === "main" && !/\breturn\b/.test(definition)) throw refuse("its function main has no body");
    callees.set(
      name,
      Array.from(definition.matchAll(/(?:\bcall|callee =)\s+@("[^"]*"|[\w$.-]+)/g), ([, callee]) => callee as string),
    );
  }
  // Peels off the functions that call nothing that is left. Only a cycle, and what leads into it, can remain.
  for (let before = -1; callees.size !== before; ) {
    before = callees.size;
    for (const [name, called] of [...callees].reverse())
      if (!called.some((callee) => callees.has(callee))) callees.delete(name);
  }
  if (callees.size > 0) throw refuse(`its function ${[...callees.keys()].at(-1)} is recursive`);
}
