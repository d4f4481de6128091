import { readFileSync } from "node:fs";
import { expect } from "vitest";
import type { TestProcess } from "./process.js";

/** A fenced block of a page of the manual. */
interface Block {
  language: string;
  text: string;
  /** From `<!-- not run: REASON -->` on the line above it. */
  notRun?: string;
}

export function blocksOf(page: string): Block[] {
  const fenced = /^(?:<!-- not run: (.*) -->\n)?```(\w*)\n([\s\S]*?)^```$/gm;
  const matches = [...readFileSync(page, "utf8").matchAll(fenced)];
  return matches.map(([, notRun, language = "", text = ""]) => ({ language, text, notRun }));
}

export interface Reading {
  /** Sample values in the page's output, each with a pattern for what a real run shows instead. */
  samples?: Record<string, string>;
  /** For what must be typed differently here. */
  adapt?: (commands: string) => string;
}

const COMMON_SAMPLES = { ada: "\\w+", "…": ".*" };
const FAILED = "a command of the page failed";

/**
 * Follows a page of the manual as a user would, by typing into one bash. A shell that the page opens gets what follows.
 *
 * - Each command of an `sh` block must succeed.
 * - Each `$` command of a `console` block must print the lines under it, in order, or else succeed.
 * - Code is saved under the name in its first line's comment.
 */
export class Reader {
  readonly #unread: Block[];
  #turns = 0;

  constructor(
    page: string,
    readonly shell: TestProcess,
    readonly reading: Reading = {},
  ) {
    this.#unread = blocksOf(page).filter(({ notRun }) => !notRun);
    shell.type("exec 2>&1\n");
  }

  /** Follows the page up to the next block that has those words, and that block too. Gives what was printed. */
  through(words: string): Promise<string> {
    return this.#follow(this.#unread.findIndex(({ text }) => text.includes(words)) + 1);
  }

  toTheEnd(): Promise<string> {
    return this.#follow(this.#unread.length);
  }

  /** Types commands, all of which must succeed. Gives what they printed. */
  async type(commands: string): Promise<string> {
    const printed = await this.#enter(commands);
    expect(printed, commands).not.toContain(FAILED);
    return printed;
  }

  async #follow(count: number): Promise<string> {
    expect(count, "blocks to follow").toBeGreaterThan(0);
    let printed = "";
    for (const block of this.#unread.splice(0, count)) printed += await this.#followBlock(block);
    return printed;
  }

  async #followBlock({ language, text }: Block): Promise<string> {
    if (language === "sh") return this.type(text);
    if (language === "console") return this.#replay(text);
    // Settings and sample logs are there to be read.
    if (["toml", "ini", "text"].includes(language)) return "";
    const name = text.match(/^(?:#|\/\/) (\S+\.\w+)\n/)?.[1];
    expect(name, `the file name on the first line of:\n${text}`).toBeDefined();
    return this.type(`cat > ${name} <<'SAVED'\n${text}SAVED`);
  }

  async #replay(transcript: string): Promise<string> {
    let all = "";
    for (const exchange of transcript.split(/^\$ /m).slice(1)) {
      const [command = "", ...shown] = exchange.split("\n").filter(Boolean);
      const printed = await (shown.length > 0 ? this.#enter(command) : this.type(command));
      expect(printed, command).toMatch(this.#patternOf(shown));
      all += printed;
    }
    return all;
  }

  #patternOf(lines: string[]): RegExp {
    const samples: Record<string, string> = { ...COMMON_SAMPLES, ...this.reading.samples };
    const anySample = new RegExp(`(?<!\\w)(${Object.keys(samples).join("|")})(?!\\w)`);
    const literally = (text: string) => text.replace(/[^\w\s]/gu, (sign) => `\\${sign}`).replace(/ +/g, " +");
    const linePattern = (line: string) =>
      line
        .split(anySample)
        .map((piece) => samples[piece] ?? literally(piece))
        .join("");
    return new RegExp(lines.map((line) => `^${linePattern(line)} *$`).join("[\\s\\S]*"), "m");
  }

  async #enter(commands: string): Promise<string> {
    const start = this.shell.stdout.length;
    const prompt = `end of turn ${++this.#turns}.`;
    const typed = this.reading.adapt?.(commands) ?? commands;
    this.shell.type(`set -o pipefail; trap 'echo ${FAILED}' ERR\n${typed}\necho ${prompt}\n`);
    await expect.poll(() => this.shell.stdout.slice(start), { timeout: 150_000, message: typed }).toContain(prompt);
    return this.shell.stdout.slice(start, this.shell.stdout.indexOf(prompt, start));
  }
}
