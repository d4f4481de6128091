import { execFileSync } from "node:child_process";
import { closeSync, cpSync, openSync, rmSync, writeSync } from "node:fs";
import { range } from "../src/common/collections.js";
import { Venv } from "../test/support/venv.js";
import { BARE_NODE, type Command, race } from "./commands.js";
import { report } from "./report.js";

// Runs on a simulated v6e-8, whose /tmp is its own.

const PACKAGES = 200;
const MIB = 2 ** 20;
const LOG = "/tmp/job.log";

/** The metadata of real JAX, PyTorch and all that they need, and made-up packages for the rest. */
function fillEnvironment(): Venv {
  const venv = new Venv("/tmp/venv");
  const patterns = ["jax", "torch"].map((peer) => `.interop/${peer}/lib/*/site-packages/*.dist-info`);
  const real = execFileSync("sh", ["-c", `ls -d ${patterns.join(" ")}`], { encoding: "utf8" })
    .trim()
    .split("\n");
  for (const path of real) cpSync(path, `${venv.packages}/${path.split("/").at(-1)}`, { recursive: true });
  for (const index of range(PACKAGES - real.length))
    venv.add(`package${index}`, "1.0", { files: { [`package${index}/__init__.py`]: "" } });
  return venv;
}

function writeLog(): void {
  const block = Buffer.alloc(MIB, "step 1000, loss 0.1234, 512 tokens a second\n");
  const fd = openSync(LOG, "w");
  for (const _ of range(1024)) writeSync(fd, block);
  writeSync(fd, "\nThe TPU is already in use by process with pid 4242\n");
  closeSync(fd);
}

const { python } = fillEnvironment();
writeLog();
/** A diagnosis with a failure in it exits with 1. */
const doctor = (rest: string): Command => [
  "sh",
  "-c",
  `"$0" dist/chipmux.cjs doctor --python ${python} ${rest}; [ $? -le 1 ]`,
  process.execPath,
];
const times = race(15, { node: BARE_NODE, doctor: doctor(""), file: doctor(`--explain ${LOG}`) });
const { piped } = race(3, { piped: doctor(`--explain <${LOG}`) });
rmSync(LOG);

const figure = (measure: string, ms: number) => ({
  measure,
  value: ms / times.node,
  unit: "x node",
  basis: `${ms.toFixed(0)} ms`,
});
report({ ...figure(`doctor, ${PACKAGES} packages`, times.doctor), target: { atMost: 10 } });
report(figure("doctor --explain, a 1 GiB file", times.file));
report(figure("doctor --explain, 1 GiB on stdin", piped));
