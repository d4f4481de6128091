import { spawnSync } from "node:child_process";
import { chipmuxCommand } from "./commands.js";
import { fetchPretrained } from "./pretrained.js";

// Runs the named suites, or all of them, each in a process of its own and with no network.

const tsx = (script: string) => [process.execPath, "--expose-gc", "--import", "tsx", `bench/${script}.ts`];
const offline = (script: string) => ["bwrap", "--dev-bind", "/", "/", "--unshare-net", ...tsx(script)];
/** On a simulated host at the real paths, where tpu-info sees the same tree and processes. */
const mounted = (script: string) => chipmuxCommand("sim", "v6e-8", "--mount", "--", ...tsx(script));

const SUITES: Record<string, readonly string[]> = {
  leasing: mounted("leasing"),
  history: mounted("history"),
  doctor: mounted("doctor"),
  watch: mounted("watch"),
  // It builds the wheel first, and gives the agent a private network itself.
  backendai: tsx("backendai"),
  "slice-planning": tsx("slice-planning"),
  // A simulated cluster has a private network of its own.
  slice: tsx("slice"),
  models: offline("models"),
  generation: offline("generation"),
  imported: offline("imported"),
  networks: offline("networks"),
  training: offline("training"),
  inference: offline("inference"),
  pjrt: offline("pjrt"),
  mblt: offline("mblt"),
  tensors: offline("tensors"),
  ve: tsx("ve"),
};

const WITH_REAL_MODELS = ["models", "generation", "imported", "networks", "training"];

// It makes every Node start slowly, which would flatter each ratio to `node -e 0`.
const { NODE_EXTRA_CA_CERTS: _, ...inherited } = process.env;
const env = { ...inherited, ORT_DISABLE_TELEMETRY: "1" };

for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(SUITES)) {
  const [file, ...args] = SUITES[name] ?? [];
  if (!file) throw new Error(`There is no suite "${name}". Choose among ${Object.keys(SUITES).join(", ")}.`);
  console.log(`\n${name}`);
  if (WITH_REAL_MODELS.includes(name) && !fetchPretrained()) process.exitCode = 1;
  else if (spawnSync(file, args, { stdio: "inherit", env }).status !== 0) process.exitCode = 1;
}
