import { writeSync } from "node:fs";
import { styleText } from "node:util";
import { type ErrorDescription, errnoOf } from "../common/errors.js";
import { escapeForTerminal } from "../common/text.js";
import { exitProcess } from "../host/native.js";
import { isTerminal } from "../host/terminal.js";

// Descriptors are written directly: `process.stdout` is slow to load, and changes the mode of a pipe that a job shares.

export const STDOUT = 1;
export const STDERR = 2;
export const BROKEN_PIPE_EXIT = 141;

export type Style = "bold" | "dim" | "red" | "green" | "yellow" | "cyan";

export function paint(fd: number, style: Style | undefined, text: string): string {
  const plain = !style || process.env.NO_COLOR || process.env.TERM === "dumb" || !isTerminal(fd);
  return plain ? text : styleText(style, text, { validateStream: false });
}

export function write(fd: number, content: string | Uint8Array): void {
  let rest = typeof content === "string" ? Buffer.from(content) : content;
  while (rest.length > 0) {
    try {
      rest = rest.subarray(writeSync(fd, rest));
    } catch (error) {
      if (errnoOf(error) === "EAGAIN") Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
      // A supervisor must not die of a closed terminal while it still has a job to look after.
      else if (fd === STDERR) return;
      else if (errnoOf(error) === "EPIPE") exitProcess(BROKEN_PIPE_EXIT);
      else throw error;
    }
  }
}

/** A line of results. */
export function print(line = "", style?: Style): void {
  write(STDOUT, `${paint(STDOUT, style, escapeForTerminal(line))}\n`);
}

export function printJson(value: unknown): void {
  write(STDOUT, `${JSON.stringify(value, null, 2)}\n`);
}

/** A line that is not a result. */
export function say(message: string, style?: Style): void {
  write(STDERR, remark(message, style));
}

export function sayError({ message, fix }: ErrorDescription): void {
  say(message, "red");
  write(STDERR, `  ${escapeForTerminal(fix)}\n`);
}

/** What `say` writes. */
export function remark(message: string, style?: Style): string {
  return `${paint(STDERR, style, `chipmux: ${escapeForTerminal(message)}`)}\n`;
}

export function warn(message: string): void {
  write(STDERR, warning(message));
}

/** What `warn` writes. */
export function warning(message: string): string {
  return remark(`warning: ${message}`, "yellow");
}
