import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";

export interface Finished {
  code: number | null;
  stdout: string;
  stderr: string;
}

export async function execute([program = "", ...args]: readonly string[], input?: Readable): Promise<Finished> {
  const child = spawn(program, args);
  // A command that does not read it all says why in its exit code.
  child.stdin.on("error", () => input?.destroy());
  if (input) input.pipe(child.stdin);
  else child.stdin.end();
  const [[code], stdout, stderr] = await Promise.all([once(child, "close"), text(child.stdout), text(child.stderr)]);
  return { code, stdout, stderr };
}
