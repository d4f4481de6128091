import { emitKeypressEvents, type Key } from "node:readline";
import { deferred } from "../../common/async.js";
import { orUndefined } from "../../common/errors.js";
import { truncate } from "../../common/text.js";
import { raiseUnhandled } from "../../host/signals.js";
import { terminalSize } from "../../host/terminal.js";
import { paint, STDOUT, write } from "../output.js";

/** The alternate screen, with no cursor, and no wrapping: a line of wide characters is cut at the edge. */
const ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const ENDING: NodeJS.Signals[] = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"];

/** The whole terminal, for as long as this is not disposed: a page that scrolls, above one line of help. */
export class Screen implements Disposable {
  readonly #closed = deferred<NodeJS.Signals | undefined>();
  readonly #draw: (columns: number) => string[];
  readonly #help: string;
  /** What the terminal has on each row, so that only changes are sent. */
  #shown: string[] = [];
  #scroll = 0;
  #active = false;

  constructor(draw: (columns: number) => string[], help: string) {
    this.#draw = draw;
    this.#help = help;
    for (const signal of ENDING) process.on(signal, () => this.#closed.resolve(signal));
    process.on("SIGTSTP", () => this.#suspend());
    process.on("SIGWINCH", () => this.#repaint());
    if (process.stdin.isTTY) {
      emitKeypressEvents(process.stdin);
      process.stdin.on("keypress", (_text, key: Key) => this.#press(key));
      for (const event of ["end", "error"]) process.stdin.on(event, () => this.#closed.resolve("SIGHUP"));
    }
    // A crash must not leave the terminal raw either.
    process.on("exit", () => this.#leave());
    this.#enter();
  }

  /** Resolves when the user has had enough, with the signal if it was one. */
  get closed(): Promise<NodeJS.Signals | undefined> {
    return this.#closed.promise;
  }

  update(): void {
    if (!this.#active) return;
    const { columns, height } = size();
    const spaced = this.#draw(columns);
    const page = spaced.length > height ? spaced.filter(Boolean) : spaced;
    this.#scroll = Math.max(0, Math.min(this.#scroll, page.length - height));
    const hidden =
      page.length > height ? ` · ↑↓ scroll (${this.#scroll + 1}-${this.#scroll + height} of ${page.length})` : "";
    const lines = Array.from({ length: height }, (_, row) => page[this.#scroll + row] ?? "");
    lines.push(paint(STDOUT, "dim", truncate(`q quit${hidden} · ${this.#help}`, columns)));
    const changes = lines.map((line, row) => (line === this.#shown[row] ? "" : `\x1b[${row + 1}H\x1b[K${line}`));
    this.#shown = lines;
    this.#send(changes.join(""));
  }

  [Symbol.dispose](): void {
    this.#leave();
  }

  #press({ name = "", ctrl }: Key): void {
    const { height } = size();
    const steps: Record<string, number> = { up: -1, k: -1, down: 1, j: 1, pageup: -height, pagedown: height };
    if (ctrl && name === "z") {
      // As the terminal would, to the whole group. The shell takes over as soon as our parent has stopped.
      this.#leave();
      process.kill(0, "SIGTSTP");
    } else if (ctrl && name === "l") this.#repaint();
    else if (ctrl ? name === "c" : name === "q" || name === "escape") this.#closed.resolve(undefined);
    else if (steps[name]) {
      this.#scroll += steps[name];
      this.update();
    }
  }

  #suspend(): void {
    this.#leave();
    raiseUnhandled("SIGTSTP");
    this.#enter();
  }

  #enter(): void {
    if (process.stdin.isTTY) process.stdin.setRawMode(true);
    this.#active = true;
    this.#send(ENTER);
    this.#repaint();
  }

  #leave(): void {
    if (!this.#active) return;
    this.#active = false;
    this.#send(LEAVE);
    if (process.stdin.isTTY) process.stdin.setRawMode(false);
  }

  #repaint(): void {
    this.#shown = [];
    this.update();
  }

  /** The terminal may have hung up, which a signal will tell us. */
  #send(text: string): void {
    orUndefined(() => write(STDOUT, text));
  }
}

/** Asked afresh, since a process that is suspended is not told of a resize. */
function size(): { columns: number; height: number } {
  const { columns = 80, rows = 24 } = terminalSize(STDOUT);
  return { columns, height: rows - 1 };
}
