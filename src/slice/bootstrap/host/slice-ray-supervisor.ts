import { once } from "node:events";
import { exitProcess } from "../../../host/native.js";
import { DEFAULT_GRACE_MS } from "../../../host/signals.js";
import { raiseMemlockLimit } from "../../../host/spawn.js";
import { ProcessTree } from "../../../job/process-tree.js";

// Runs `ray start --block`, and ends all that has come of it when that exits or this is told to stop. Ray's own way,
// `ray stop`, kills every process on the host that has one of Ray's names.

const argv = process.argv.slice(2);
const told = once(process, "SIGTERM");
raiseMemlockLimit();
const tree = new ProcessTree({ file: argv[0] as string, argv, env: process.env });
await Promise.race([tree.leaderExit, told]);
// A second request must not end this before its tree.
process.on("SIGTERM", () => {});
await tree.stop(DEFAULT_GRACE_MS, () => {});
exitProcess(0);
