import { spawn } from "node:child_process";
import { closeSync, existsSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import * as v from "valibot";
import { becomesTrue } from "../../common/async.js";
import { ChipmuxError, orUndefined, usageError } from "../../common/errors.js";
import { commandScript, packagePath } from "../../common/package.js";
import { lastLine, plural } from "../../common/text.js";
import { validate } from "../../common/validate.js";
import { requireExecutable } from "../../host/executables.js";
import type { Environment } from "../../host/host.js";
import { liveProcesses } from "../../host/processes.js";
import { signalProcess } from "../../host/signals.js";
import { checkRayPython, installRay } from "../../slice/ray/python.js";
import { forgetCluster, type RememberedCluster, recallCluster, rememberCluster } from "../../slice/ray/remembered.js";
import { parseAcceleratorType } from "../../vendors/tpu/accelerator-type.js";
import { clusterEnvironment, layOutCluster } from "./layout.js";

/** Not under `TMPDIR`, since Ray's sockets lie deep inside and a socket's path may have only 107 bytes. */
const FOLDER_PREFIX = "/tmp/chipmux-ray-";
/** Each takes about 170 MB. */
const MOST_HOSTS = 64;
const LONGEST_WAIT_MS = 120_000;
const NAMESPACES = ["--net", "--uts", "--mount", "--pid"];
/** The shell stays as process 1, to collect orphans. Without `-I`, the `ray` folder beside the script would hide Ray. */
const INIT = 'mount --bind "$3/nsswitch.conf" /etc/nsswitch.conf; "$1" -I "$2" "$3"; exit';

const schema = v.object({
  by: v.literal("sim"),
  type: v.string(),
  slices: v.number(),
  python: v.string(),
  folder: v.pipe(v.string(), v.regex(new RegExp(`^${FOLDER_PREFIX}\\w+$`))),
  /** Process 1 of the namespaces. The kernel ends all the others with it. */
  init: v.object({ pid: v.number(), startTick: v.number() }),
});
export type SimulatedCluster = v.InferOutput<typeof schema>;

export interface SimulatedClusterOptions {
  type: string;
  slices: number;
  /** One that has Ray. The default is to install the pinned Ray. */
  python?: string;
  env: Environment;
  say(message: string): void;
}

export function asSimulated(cluster: RememberedCluster | undefined): SimulatedCluster | undefined {
  return cluster?.started.by === "sim" ? validate(schema, cluster.started) : undefined;
}

/** Starts the cluster and remembers it. If it is up already, starts any of its hosts that have died. */
export async function startSimulatedCluster(options: SimulatedClusterOptions): Promise<SimulatedCluster> {
  const { slices, env } = options;
  const { type, hosts } = parseAcceleratorType(options.type);
  if (hosts * slices > MOST_HOSTS)
    throw usageError(`that is ${hosts * slices} hosts, and at most ${MOST_HOSTS} can be simulated`, "Ask for fewer.");
  const python = options.python === undefined ? undefined : checkRayPython(options.python, env);
  const remembered = recallCluster(env);
  let cluster = asSimulated(remembered);
  if (cluster && !liveProcesses.isRunning(cluster.init)) {
    await stopSimulatedCluster(cluster, env);
    cluster = undefined;
  } else if (
    remembered &&
    (cluster?.type !== type || cluster.slices !== slices || cluster.python !== (python ?? cluster.python))
  ) {
    throw usageError(`another cluster is up: ${remembered.name}`, "Stop it first, with `chipmux slice down`.");
  }
  cluster ??= await launch(type, python ?? installRay(env, options.say), options);

  const { folder, init } = cluster;
  await becomesTrue(() => existsSync(`${folder}/control`) || !liveProcesses.isRunning(init), LONGEST_WAIT_MS);
  if (await text(connect(`${folder}/control`)).catch(() => "")) return cluster;
  const error = startError(folder);
  await stopSimulatedCluster(cluster, env);
  throw error;
}

async function launch(type: string, python: string, { slices, env, say }: SimulatedClusterOptions) {
  const unshare = requireExecutable("unshare", env);
  const name = plural(slices, `simulated ${type} slice`);
  say(`starting Ray on ${name}`);
  const parsed = parseAcceleratorType(type);
  const folder = mkdtempSync(FOLDER_PREFIX);
  layOutCluster(folder, parsed, slices, python);
  const log = openSync(`${folder}/log`, "w");
  const script = packagePath("python", "chipmux", "simulated_cluster.py");
  const flags = ["--map-root-user", ...NAMESPACES, "--fork", "--mount-proc", "--kill-child"];
  const holder = spawn(unshare, [...flags, "sh", "-c", INIT, "sh", python, script, folder], {
    cwd: `${folder}/home`,
    env: clusterEnvironment(folder, parsed, python, env),
    stdio: ["ignore", log, log],
    detached: true,
  });
  closeSync(log);
  holder.unref();

  const findInit = () => liveProcesses.descendants([holder.pid as number])[0];
  await becomesTrue(() => holder.exitCode !== null || findInit() !== undefined, LONGEST_WAIT_MS);
  const init = findInit();
  if (!init) {
    const error = startError(folder);
    rmSync(folder, { recursive: true });
    throw error;
  }
  const { pid, startTick } = init;
  const started = { by: "sim", type, slices, python, folder, init: { pid, startTick } } as const;
  // Remembered before it is ready, so that `slice down` can end a start that was interrupted.
  rememberCluster(env, { name, address: `${folder}/dashboard`, tokenPath: `${folder}/token`, started });
  return started;
}

function startError(folder: string): ChipmuxError {
  const reason = orUndefined(() => lastLine(readFileSync(`${folder}/log`, "utf8")));
  const fix = "It needs user namespaces (try `unshare -rn true`), and 600 MB of memory plus 170 MB a host.";
  return new ChipmuxError("CLUSTER_FAILED", `the simulated cluster did not start: ${reason || "it ended"}`, fix);
}

export async function stopSimulatedCluster({ init, folder }: SimulatedCluster, env: Environment): Promise<void> {
  signalProcess(init, "SIGKILL");
  await becomesTrue(() => !liveProcesses.isRunning(init), LONGEST_WAIT_MS);
  rmSync(folder, { recursive: true, force: true });
  forgetCluster(env);
}

/** How to run a command on the cluster's head, where `ray.init()` finds it. */
export function onHead({ init, folder, type, python }: SimulatedCluster, command: readonly string[], env: Environment) {
  const file = requireExecutable("nsenter", env);
  const flags = [`--target=${init.pid}`, "--user", ...NAMESPACES, "--preserve-credentials", `--wd=${process.cwd()}`];
  const inside = {
    ...env,
    ...clusterEnvironment(folder, parseAcceleratorType(type), python, env),
    RAY_ADDRESS: "127.0.0.1:6379",
    // So that `import chipmux.ray` works there with no wheel.
    PYTHONPATH: [env.PYTHONPATH, packagePath("python")].filter(Boolean).join(":"),
    CHIPMUX_COMMAND: env.CHIPMUX_COMMAND ?? commandScript(),
  };
  return { file, argv: [file, ...flags, "--", ...command], env: inside };
}
