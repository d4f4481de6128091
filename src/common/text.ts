// Controls move the cursor or retitle the window; direction overrides reorder what follows them.
const UNSAFE_IN_TERMINAL = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;

/** Makes somebody else's text safe to print on one line of a terminal. */
export function escapeForTerminal(text: string): string {
  return text.replace(UNSAFE_IN_TERMINAL, (character) => {
    if (character === "\n") return "\\n";
    const code = character.charCodeAt(0);
    return code < 0x100 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16)}`;
  });
}

/** One word of a POSIX shell. */
export function shellQuote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

export function shellJoin(words: readonly string[]): string {
  return words.map(shellQuote).join(" ");
}

/** The items of a list as people type it, with commas, spaces or line breaks between them. */
export function splitList(text: string | undefined): string[] {
  return (text ?? "").split(/[\s,]+/).filter(Boolean);
}

export function truncate(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, Math.max(0, length - 1))}…` : text;
}

/** The last line that is not blank, which is where a program says why it has failed. */
export function lastLine(output: string): string {
  return output.trim().split("\n").at(-1) ?? "";
}

export function describeCancellation(by: string | undefined): string {
  return by ? `cancelled by ${by}` : "cancelled";
}

export function plural(count: number, noun: string, nouns = `${noun}s`): string {
  return `${count} ${count === 1 ? noun : nouns}`;
}

/** `["1", "2", "4"]` becomes `1, 2 or 4`. */
export function listChoices(choices: readonly (string | number)[]): string {
  return choices.length < 2 ? choices.join("") : `${choices.slice(0, -1).join(", ")} or ${choices.at(-1)}`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
