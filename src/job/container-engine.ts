import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { ChipmuxError } from "../common/errors.js";
import { lastLine, shellJoin, splitList } from "../common/text.js";
import type { Environment } from "../host/host.js";

/** The label by which a lease finds its container. */
export function leaseLabel(id: string): string {
  return `dev.chipmux.lease=${id}`;
}

/** Docker or Podman, through the commands that they share. */
export class ContainerEngine {
  readonly #command: readonly string[];
  readonly #env: Environment;

  /** @param command What comes before `run`, such as `podman --root /data`. */
  constructor(command: readonly string[], env: Environment) {
    this.#command = command;
    this.#env = env;
  }

  /** The lease's containers that have started and not ended. */
  containersOf(leaseId: string): Promise<string[]> {
    return this.#list(leaseId, /^(\w+):(running|paused|restarting|stopping)$/i);
  }

  /** Undefined if the engine has removed the container, or never started it. */
  async exitCodeOf(leaseId: string): Promise<number | undefined> {
    const ended = await this.#list(leaseId, /^(\w+):(exited|stopped)/i);
    return ended.length > 0 ? this.wait(ended, []) : undefined;
  }

  /**
   * @param locks The waiting process gets copies, so that they outlive this one if it is killed.
   * @returns The exit code of the first.
   */
  async wait(containers: readonly string[], locks: readonly number[]): Promise<number | undefined> {
    const [code] = splitList(await this.#call(["wait", ...containers], locks)).map(Number);
    return code !== undefined && code >= 0 ? code : undefined;
  }

  async stop(containers: readonly string[], graceMs: number): Promise<void> {
    await this.#call(["stop", "-t", String(Math.ceil(graceMs / 1000)), ...containers]);
  }

  /** Podman leaves paused ones out unless asked for all. */
  async #list(leaseId: string, idAndState: RegExp): Promise<string[]> {
    const filter = `--filter=label=${leaseLabel(leaseId)}`;
    const listing = await this.#call(["ps", "--all", filter, "--format={{.ID}}:{{.State}}"]);
    return splitList(listing).flatMap((line) => line.match(idAndState)?.[1] ?? []);
  }

  async #call(args: string[], fds: readonly number[] = []): Promise<string> {
    const [program = "", ...options] = this.#command;
    const child = spawn(program, [...options, ...args], { env: this.#env, stdio: ["ignore", "pipe", "pipe", ...fds] });
    const [[code], stdout = "", stderr = ""] = await Promise.all([
      once(child, "close"),
      ...[child.stdout, child.stderr].map((stream) => text(stream as NodeJS.ReadableStream)),
    ]);
    if (code === 0) return stdout;
    const message = `\`${shellJoin([...this.#command, args[0] as string])}\` failed: ${lastLine(stderr)}`;
    throw new ChipmuxError("SYSTEM_ERROR", message, "Start the engine. If it needs sudo, put that before chipmux.");
  }
}
