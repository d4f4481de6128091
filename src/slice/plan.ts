import { createHash } from "node:crypto";
import { constants, hostname } from "node:os";
import { withoutUndefined } from "../common/collections.js";
import { type Duration, parseDuration } from "../common/duration.js";
import { usageError } from "../common/errors.js";
import { newId } from "../common/ids.js";
import { packStandalone } from "../export/standalone/pack.js";
import type { Environment } from "../host/host.js";
import { ownUid } from "../host/users.js";
import { hashFiles, WorkingFolder } from "./folder.js";
import { checkSliceOptions, type SliceRunOptions } from "./options.js";
import type { AgentPlan, Plan, RetryPolicy, Shape, Task } from "./protocol.js";
import { shapeOf } from "./shape.js";

/** JAX takes TERM for a preemption notice and carries on, so a failure is not over until this has passed. */
const DEFAULT_GRACE = "3s";
const DEFAULT_HOST_TIMEOUT = "12s";
/** An idle host is heard from once a second. */
const SHORTEST_HOST_TIMEOUT_MS = 3000;
const DEFAULT_HOST_RETRIES = 10;

/** A run's plan, as far as it can be made without a cluster. The cluster may still have to supply the type. */
export class Draft {
  readonly shape?: Shape;
  readonly folder?: WorkingFolder;
  readonly options: SliceRunOptions;
  readonly settled: Omit<Plan, "shape" | "runtime">;

  /** Slices that are kept for calls get no `retries`, as their ranks' state cannot be made again. */
  constructor(options: SliceRunOptions, { retries = true } = {}) {
    checkSliceOptions(options, retries);
    const { type, slices = 1, replicas = false, perChip = false, linger = true, env = {}, setup, wait } = options;
    this.options = options;
    this.shape = type === undefined ? undefined : shapeOf(type);
    // These come first, so that a mistake in one is reported before a large folder is read.
    const policies = {
      ...agentSettings(options),
      waitMs: wait === undefined ? undefined : parseDuration(wait, "wait"),
      preemptSignal: parseSignal(options.preemptSignal ?? "SIGTERM"),
      retries: retries ? retryPolicies(options) : {},
    };
    const folder = readFolder(options);
    const project = digest(hostname(), String(ownUid()), folder?.path ?? "");
    this.folder = folder;
    this.settled = {
      ...policies,
      slices,
      replicas,
      perChip,
      linger,
      env,
      project,
      folder: folder && { hash: folder.hash(), files: folder.files.length, bytes: folder.bytes },
      setup: setup ? { command: setup, hash: digest(project, ...inputsOf(setup, folder, env)) } : undefined,
    };
  }

  /** Whether it has been told to wait, as for slices that an autoscaler has yet to start. */
  get isPatient(): boolean {
    return Boolean(this.settled.waitMs);
  }

  async complete(shape: Shape, task?: Task): Promise<Plan> {
    return withoutUndefined({ ...this.settled, shape, task, runtime: await packRuntime(this.options.settings) });
  }
}

function readFolder({ upload = ".", settings, onNote }: SliceRunOptions): WorkingFolder | undefined {
  if (upload === false) return undefined;
  const folder = new WorkingFolder(upload, settings);
  const [brokenLink] = folder.brokenLinks();
  if (brokenLink) onNote?.(`the link ${brokenLink} leads out of the upload, so it will be broken on the hosts`);
  return folder;
}

/**
 * What the setup command depends on, and so runs again for. Only the variables that it mentions count. Otherwise a sweep
 * over some other variable would install everything again for each run.
 */
function inputsOf(setup: string, folder: WorkingFolder | undefined, env: Readonly<Record<string, string>>): string[] {
  const files = folder?.filesNamedIn(setup) ?? [];
  const texts = [setup, ...files.map(({ content }) => content)];
  const mentioned = Object.keys(env).filter((name) => texts.some((text) => text.includes(name)));
  return [setup, hashFiles(files), ...mentioned.sort().map((name) => `${name}=${env[name]}`)];
}

export function packRuntime(env: Environment | undefined): Promise<AgentPlan["runtime"]> {
  return packStandalone({ lean: true, env });
}

export function agentSettings({ grace = DEFAULT_GRACE, hostTimeout = DEFAULT_HOST_TIMEOUT }: SliceRunOptions) {
  const hostTimeoutMs = parseDuration(hostTimeout, "the host timeout");
  if (hostTimeoutMs < SHORTEST_HOST_TIMEOUT_MS)
    throw usageError(`a host timeout of ${hostTimeout} would lose healthy hosts`, "Give 3s or more.");
  return { id: newId(), graceMs: parseDuration(grace, "grace"), hostTimeoutMs };
}

function retryPolicies({
  retries = 0,
  backoff = "5s",
  hostRetries = DEFAULT_HOST_RETRIES,
  hostBackoff = "1s",
}: SliceRunOptions) {
  const policy = (count: number, pause: Duration): RetryPolicy => ({
    count,
    backoffMs: parseDuration(pause, "the backoff"),
  });
  return { RANK_FAILED: policy(retries, backoff), HOST_LOST: policy(hostRetries, hostBackoff) };
}

function parseSignal(text: string): NodeJS.Signals {
  const name = text
    .trim()
    .toUpperCase()
    .replace(/^(SIG)?/, "SIG");
  if (Object.hasOwn(constants.signals, name)) return name as NodeJS.Signals;
  throw usageError(`there is no signal "${text}"`, "Try TERM, INT or USR1.");
}

function digest(...parts: string[]): string {
  return createHash("sha256").update(parts.join("\0")).digest("hex").slice(0, 16);
}
