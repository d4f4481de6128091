import { ChipmuxError } from "../../../common/errors.js";

// XLA ends the process, or waits for ever, on a few programs that its parser accepts. They are refused before it sees them.

const NEED_A_PEER = [
  "all_gather",
  "all_reduce",
  "all_to_all",
  "collective_broadcast",
  "collective_permute",
  "reduce_scatter",
  "infeed",
  "outfeed",
  "send",
  "recv",
];
const BYTECODE_START = "ML\xefR";
/** The faults in structure are those of programs written by hand, which are small. */
const LARGEST_TEXT_EXAMINED = 4 * 1024 * 1024;

export function screenProgram(code: Uint8Array): void {
  const bytes = Buffer.from(code.buffer, code.byteOffset, code.length);
  const isBytecode = bytes.toString("latin1", 0, BYTECODE_START.length) === BYTECODE_START;
  // Bytecode lists its operations by name, with a version.
  const spellings = (name: string) => (isBytecode ? [1, 2, 3].map((n) => `\0${name}_v${n}\0`) : [`hlo.${name}`]);
  const lonely = NEED_A_PEER.find((name) => spellings(name).some((spelling) => bytes.includes(spelling)));
  if (lonely) {
    const message = `it has ${lonely}, which needs another device or the host to take part`;
    throw new ChipmuxError("UNSUPPORTED", message, "Export it for one device, without pmap, shard_map or callbacks.");
  }
  if (!isBytecode && bytes.length <= LARGEST_TEXT_EXAMINED) screenFunctions(bytes.toString("latin1"));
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
