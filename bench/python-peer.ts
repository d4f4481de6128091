import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import type { Contender } from "./measure.js";

/** A Python process in one of the interop environments, which stays up so that it can take turns with us. */
export class PythonPeer implements Disposable {
  readonly #child;
  readonly #answers;

  constructor(environment: string, env: Record<string, string> = {}) {
    const python = `.interop/${environment}/bin/python`;
    this.#child = spawn(python, ["bench/python_timer.py"], {
      env: { ...process.env, ...env },
      stdio: ["pipe", "pipe", "inherit"],
    });
    this.#answers = createInterface(this.#child.stdout)[Symbol.asyncIterator]();
  }

  contender(setup: string, statement: string): Contender {
    return {
      time: async (repeats) => {
        this.#child.stdin.write(`${JSON.stringify([setup, statement, repeats])}\n`);
        return Number((await this.#answers.next()).value);
      },
    };
  }

  /** Calls the step that a function of `torch_networks.py` gives. */
  calling(maker: string): Contender {
    return this.contender(`import torch_networks; step = torch_networks.${maker}`, "step()");
  }

  [Symbol.dispose](): void {
    this.#child.stdin.end();
  }
}
