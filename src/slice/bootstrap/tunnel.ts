import { readFileSync } from "node:fs";
import { shellJoin } from "../../common/text.js";
import { DASHBOARD_PORT } from "../ray/node-settings.js";
import { execute } from "./execute.js";
import { loginCommand, loginError, type Remote } from "./remote.js";

/** A background ssh from a Unix socket in `folder`, which other users cannot enter, to the dashboard on the head. */
export class Tunnel {
  readonly address: string;
  /** Replaces any earlier one, and exits once the new one listens. */
  readonly openCommand: string[];
  readonly #head: Remote;
  readonly #log: string;
  readonly #closeScript: string;

  constructor(folder: string, head: Remote) {
    this.address = `${folder}/dashboard`;
    this.#head = head;
    this.#log = `${folder}/ssh.log`;
    const control = `${folder}/ssh`;
    const close = ["ssh", "-F", "/dev/null", "-S", control, "-O", "exit", "head"];
    this.#closeScript = `${shellJoin(close)} 2>/dev/null; ${shellJoin(["rm", "-f", control, this.address])}`;
    const forward = ["-L", `${this.address}:127.0.0.1:${DASHBOARD_PORT}`, "-oExitOnForwardFailure=yes"];
    const open = loginCommand(head, ["-f", "-N", "-M", "-S", control, "-oControlPersist=no", ...forward]);
    // The background process must keep none of its starter's streams open.
    this.openCommand = ["sh", "-c", `${this.#closeScript}; exec "$@" </dev/null >"$0" 2>&1`, this.#log, ...open];
  }

  async open(): Promise<void> {
    if ((await execute(this.openCommand)).code !== 0) throw loginError(this.#head, readFileSync(this.#log, "utf8"));
  }

  async close(): Promise<void> {
    await execute(["sh", "-c", this.#closeScript]);
  }
}
