import { ChipmuxError, errnoOf, isShortage } from "../common/errors.js";
import type { SpawnOptions } from "../host/spawn.js";
import { ProcessTree } from "./process-tree.js";

/** Starts a command as a shell would, and says why if it cannot. */
export function startTree(command: SpawnOptions): ProcessTree {
  try {
    return new ProcessTree(command);
  } catch (error) {
    const { file, argv } = command;
    if (isShortage(error)) throw error;
    switch (errnoOf(error)) {
      // Like a shell, take a file with no #! line for a shell script.
      case "ENOEXEC":
        return new ProcessTree({ ...command, file: "/bin/sh", argv: ["sh", file, ...argv.slice(1)] });
      case "ENOENT": {
        const fix = "Check its #! line, which must not end in a carriage return.";
        throw new ChipmuxError("COMMAND_NOT_FOUND", `the interpreter of ${file} was not found`, fix, { cause: error });
      }
      default: {
        const fix = "Check its permissions, and this user's limits.";
        throw new ChipmuxError("NOT_EXECUTABLE", `${(error as Error).message}`, fix, { cause: error });
      }
    }
  }
}
