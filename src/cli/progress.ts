import { isTerminal, terminalColumns } from "../host/terminal.js";
import { STDERR, write } from "./output.js";

const REDRAW_MS = 100;
const WIDEST_BAR = 40;
const PERCENTAGE_WIDTH = 8;

/** One line on a terminal, erased at the end. It shows nothing anywhere else. */
export class ProgressBar implements Disposable {
  readonly #shown = isTerminal(STDERR) && process.env.TERM !== "dumb";
  #drawnAt = Number.NEGATIVE_INFINITY;

  /** @param share From 0 to 1. */
  update(nowMs: number, share: number): void {
    if (!this.#shown || nowMs - this.#drawnAt < REDRAW_MS) return;
    this.#drawnAt = nowMs;
    const width = Math.max(1, Math.min(WIDEST_BAR, (terminalColumns(STDERR) ?? 80) - PERCENTAGE_WIDTH));
    const done = Math.min(1, share);
    write(STDERR, `\r${"█".repeat(done * width).padEnd(width, "░")} ${Math.floor(100 * done)}%`);
  }

  [Symbol.dispose](): void {
    if (this.#shown) write(STDERR, "\r\x1b[K");
  }
}
