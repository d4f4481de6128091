import * as fs from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { errnoOf, orAbsent, orUndefined, usageError } from "../common/errors.js";
import { ANSWERS_FILE, readAnswers } from "./answers.js";
import { noteAddress } from "./call-arguments.js";
import type { Environment, Host, Listener, NativeLibrary, NodeUser, PciFunction } from "./host.js";
import { findListeners } from "./listeners.js";
import { koffi, loadLibrary } from "./native.js";
import { indexPciVendors, readPciFunction } from "./pci.js";
import { inRootPidNamespace, liveProcesses, ProcessTable } from "./processes.js";
import { Replay } from "./replay.js";
import { ownUid } from "./users.js";

const PCI_ADDRESS = /[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]/g;
const { O_RDONLY, O_NONBLOCK, R_OK, W_OK, X_OK } = fs.constants;

/** Node takes numeric flags here, though its types do not say so. O_NONBLOCK keeps a FIFO from hanging the read. */
const READ_OPTIONS = { encoding: "utf8", flag: (O_RDONLY | O_NONBLOCK) as unknown as string } as const;

/** The `Host` that vendors get, plus what only chipmux's own layers need. One serves one command or library call. */
export class Machine implements Host {
  readonly env: Environment;
  readonly simulated: boolean;
  readonly processes: ProcessTable;
  readonly warnings: string[] = [];
  /** Empty on a real host. */
  readonly root: string;
  /** `CHIPMUX_STATE_DIR` as an absolute path, since the keeper of a lease may change its working directory. */
  readonly chosenStateFolder?: string;
  readonly #onWarning?: (message: string) => void;
  readonly #hasAnswers: boolean;
  #loadedReplay?: Replay;
  #pciVendors?: Map<number, string[]>;

  constructor(env: Environment = process.env, onWarning?: (message: string) => void) {
    this.env = env;
    this.simulated = Boolean(env.CHIPMUX_ROOT);
    this.root = env.CHIPMUX_ROOT ? resolveRoot(env.CHIPMUX_ROOT) : "";
    this.chosenStateFolder = env.CHIPMUX_STATE_DIR && resolve(env.CHIPMUX_STATE_DIR);
    const captured = this.root !== "" && fs.existsSync(`${this.root}/proc`);
    this.processes = captured ? new ProcessTable(`${this.root}/proc`) : liveProcesses;
    this.#hasAnswers = this.simulated && fs.existsSync(this.root + ANSWERS_FILE);
    this.#onWarning = onWarning;
  }

  get inPidNamespace(): boolean {
    if (this.processes.live) return !inRootPidNamespace();
    return this.#replay?.asker?.inPidNamespace ?? false;
  }

  /** The processes are this machine's, while the pids that drivers report may come from a stranger's capture. */
  get replaysPids(): boolean {
    return this.#hasAnswers && this.processes.live;
  }

  get ownPid(): number {
    return this.#replay?.asker?.pid ?? process.pid;
  }

  /** Where there is one, no library is loaded and no node is opened. */
  get #replay(): Replay | undefined {
    if (!this.#hasAnswers) return undefined;
    this.#loadedReplay ??= new Replay(readAnswers(this.root + ANSWERS_FILE), (node) => this.#openersOf(node));
    return this.#loadedReplay;
  }

  #openersOf(node: string): number[] {
    const path = this.path(node);
    const descriptors = this.processes.openFiles(new Set([path])).openers.get(path) ?? [];
    return [...new Set(descriptors.map(({ pid }) => pid))];
  }

  /** Where a host's path really is. */
  path(hostPath: string): string {
    return this.root + hostPath;
  }

  read(path: string): string | undefined {
    return orAbsent(() => fs.readFileSync(this.path(path), READ_OPTIONS).trim());
  }

  readNumber(path: string): number | undefined {
    const value = Number(this.read(path) || Number.NaN);
    return Number.isFinite(value) ? value : undefined;
  }

  list(path: string): string[] {
    return orAbsent(() => fs.readdirSync(this.path(path))) ?? [];
  }

  linkName(path: string): string | undefined {
    return orUndefined(() => basename(fs.readlinkSync(this.path(path))));
  }

  access(path: string): "ok" | "denied" | "missing" {
    try {
      fs.accessSync(this.path(path), R_OK | W_OK);
      return "ok";
    } catch (error) {
      return errnoOf(error) === "ENOENT" || errnoOf(error) === "ENOTDIR" ? "missing" : "denied";
    }
  }

  pci(vendorId: number): PciFunction[] {
    this.#pciVendors ??= indexPciVendors(this);
    return (this.#pciVendors.get(vendorId) ?? []).map((address) => readPciFunction(this, address));
  }

  pciAddressOf(folder: string): string | undefined {
    // The device's folder lies beneath its function's, whether or not it also has a link to it.
    const paths = [`${folder}/device`, folder].map((path) =>
      orUndefined(() => fs.realpathSync.native(this.path(path))),
    );
    return paths.map((path) => path?.slice(this.root.length).match(PCI_ADDRESS)?.at(-1)).find(Boolean);
  }

  processOf(threadId: number): ReturnType<Host["processOf"]> {
    return this.processes.describe(Number(this.processes.statusField(threadId, "Tgid")));
  }

  variableOf(pid: number, name: string): string | undefined {
    const entries = this.processes.read(`${pid}/environ`)?.split("\0");
    return entries?.find((entry) => entry.startsWith(`${name}=`))?.slice(name.length + 1);
  }

  listeners(ports: readonly number[], pids: readonly number[]): Listener[] {
    return this.processes.live ? findListeners(ports, pids) : [];
  }

  allowedCpus(): string | undefined {
    return this.processes.statusField("self", "Cpus_allowed_list");
  }

  async withNode<T>(path: string, use: NodeUser<T>): Promise<T> {
    if (this.#replay) return this.#replay.withNode(path, use);
    const node = await fs.promises.open(this.path(path), O_RDONLY);
    const prototype = "int ioctl(int fd, unsigned long request, void *argument)";
    try {
      return await use(
        (request, argument) => loadLibrary(null).call(prototype, node.fd, request, argument ?? null),
        () => Number(process.hrtime.bigint() / 1000n),
      );
    } finally {
      await node.close();
    }
  }

  addressOf(bytes: Uint8Array): bigint {
    const address = koffi().address(bytes);
    if (this.#hasAnswers) noteAddress(address, bytes);
    return address;
  }

  library(name: string): NativeLibrary {
    return this.#replay ? this.#replay.library(name) : loadLibrary(name);
  }

  async fetchText(url: string, headers: Record<string, string>, timeoutMs: number): Promise<string | undefined> {
    return (await import("./http.js")).fetchText(url, headers, timeoutMs);
  }

  async callGrpc(url: string, requests: readonly Uint8Array[], timeoutMs: number): ReturnType<Host["callGrpc"]> {
    return (await import("./grpc.js")).callGrpc(url, requests, timeoutMs);
  }

  canWriteIn(folder: string): boolean {
    try {
      fs.accessSync(folder, W_OK | X_OK);
      return fs.statSync(folder).isDirectory();
    } catch (error) {
      return errnoOf(error) === "ENOENT" && dirname(folder) !== folder && this.canWriteIn(dirname(folder));
    }
  }

  scratchFolder(name: string): string | undefined {
    const own = `${this.root}/tmp/chipmux-${ownUid()}`;
    return orUndefined(() => {
      fs.mkdirSync(own, { recursive: true, mode: 0o700 });
      // Anybody can create this name first.
      const stats = fs.lstatSync(own);
      if (!stats.isDirectory() || stats.uid !== ownUid()) return undefined;
      fs.mkdirSync(`${own}/${name}`, { recursive: true });
      return `${own}/${name}`;
    });
  }

  warn(message: string): void {
    if (this.warnings.includes(message)) return;
    this.warnings.push(message);
    this.#onWarning?.(message);
  }
}

/** Resolves links, because `/proc/PID/fd` shows real paths. */
function resolveRoot(setting: string): string {
  const root = orUndefined(() => fs.realpathSync.native(setting));
  if (root === undefined || !fs.statSync(root).isDirectory()) {
    throw usageError(
      `CHIPMUX_ROOT is "${setting}", which is not a folder`,
      "Unset it to see the real host, or make a simulated one with `chipmux sim`.",
    );
  }
  return root === "/" ? "" : root;
}
