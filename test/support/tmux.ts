import { execFileSync } from "node:child_process";
import type { TestHost } from "./host.js";

/** A real terminal with a shell on a simulated host, in a tmux server that ends with the host. */
export class Tmux {
  readonly #host: TestHost;

  constructor(host: TestHost, columns: number, rows: number) {
    this.#host = host;
    const shell = ["env", "PS1=ready> ", "bash", "--norc", "--noprofile", "--noediting"];
    this.#tmux("new-session", "-d", "-x", `${columns}`, "-y", `${rows}`, ...shell);
  }

  /** Text, or tmux's names for keys. */
  send(...keys: string[]): void {
    this.#tmux("send-keys", ...keys);
  }

  resize(columns: number, rows: number): void {
    this.#tmux("resize-window", "-x", `${columns}`, "-y", `${rows}`);
  }

  hangUp(): void {
    this.#tmux("kill-server");
  }

  screen = (): string => this.#tmux("capture-pane", "-p");

  /** What a full-screen program changes, and must put back. */
  modes = () => {
    const [tty = "", flags] = this.#tmux(
      "display",
      "-p",
      "#{pane_tty} #{alternate_on}#{cursor_flag}#{wrap_flag}",
    ).split(" ");
    return { flags, settings: execFileSync("stty", ["-g", "-F", tty], { encoding: "utf8" }) };
  };

  #tmux(...args: string[]): string {
    const { root, env } = this.#host;
    const options = { env: { ...env, LANG: "C.UTF-8" }, cwd: root, encoding: "utf8" } as const;
    return execFileSync("tmux", ["-S", `${root}/tmux`, "-f", "/dev/null", ...args], options);
  }
}
