import { type ChildProcess, execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";

/** Builds the wheel and installs it, as an operator would, in a new environment that also has the agent. */
export function installBesideAgent(agentsPython: string, folder: string): string {
  const execute = (file: string, ...args: string[]) =>
    execFileSync(file, args, { env: { ...process.env, CHIPMUX_CACHE_DIR: `${folder}/cache` } });
  execute(process.execPath, "--import", "tsx", "scripts/build-wheel.ts", `${folder}/wheel`);
  const wheels = readdirSync(`${folder}/wheel`).map((name) => join(folder, "wheel", name));
  execute(agentsPython, "-m", "venv", "--system-site-packages", "--without-pip", `${folder}/venv`);
  execute(`${folder}/venv/bin/python`, "-m", "pip", "install", "--quiet", "--no-index", ...wheels);
  return `${folder}/venv`;
}

/** Must be run in a network namespace with only loopback. */
export function serveCommand(venv: string, module: "allocator" | "server"): string[] {
  return [`${venv}/bin/python`, "-B", resolve("test/interop/backendai/serve.py"), module];
}

// biome-ignore lint/suspicious/noExplicitAny: the caller's assertions are what checks the shape
export type Call = (method: string, args?: object) => Promise<any>;

/** Calls the methods of the `Driver` that a process of `serveCommand` serves, one at a time. */
export function connect(child: ChildProcess): Call {
  const lines = createInterface(child.stdout as Readable)[Symbol.asyncIterator]();
  return async (method, args = {}) => {
    child.stdin?.write(`${JSON.stringify([method, args])}\n`);
    for (let line = await lines.next(); !line.done; line = await lines.next()) {
      if (!line.value.startsWith("answer ")) continue;
      const { result, failure } = JSON.parse(line.value.slice("answer ".length));
      if (failure) throw new Error(failure);
      return result;
    }
    throw new Error(`the agent ended during ${method}`);
  };
}
