import { escapeForTerminal, truncate } from "../../common/text.js";
import type { Candidate, Completion } from "./candidate.js";

const LONGEST_DESCRIPTION = 70;

/**
 * On Tab, a shell's script sends us fields that each end in a NUL, and reads lines back. The first line is the
 * completion's type, with a command's place after it, and the others are candidates. No script evaluates any of them.
 */
export interface Shell {
  script: string;
  read(fields: string[]): Question;
}

export interface Question {
  /** From `chipmux` to the cursor, quoted as they were typed. */
  words: string[];
  /** Where the shell has the word with this index. */
  placeOf(index: number): number;
  format(candidate: Candidate): string;
}

export function formatAnswer(completion: Completion, { placeOf, format }: Question): string[] {
  if (completion.type === "command") return [`command ${placeOf(completion.at + 1)}`];
  if (completion.type !== "words") return [completion.type];
  const lines = completion.candidates.map(({ text, description = "" }) =>
    format({ text, description: truncate(escapeForTerminal(description), LONGEST_DESCRIPTION) }),
  );
  return ["words", ...lines];
}

/** What a word stands for, and the quote that is still open at its end. Nothing in it is expanded. */
export function unquote(word: string): { text: string; openQuote: string } {
  let openQuote = "";
  const text = word.replace(
    /\\(.?)|'([^']*)('?)|"((?:\\.?|[^"\\])*)("?)/gs,
    (_, escaped, single, singleEnd, double, doubleEnd) => {
      openQuote = singleEnd === "" ? "'" : doubleEnd === "" ? '"' : "";
      return escaped ?? single ?? double.replace(/\\([$`"\\])/g, "$1");
    },
  );
  return { text, openQuote };
}
