/** What CUDA takes from the text of `CUDA_VISIBLE_DEVICES`, before it looks for the GPUs. */
export interface VisibleDevices {
  /** All numbers, or all names that start with `GPU-` or `MIG-`. */
  entries: number[] | string[];
  /** The entry that has ended the list early, or emptied it by repeating another. */
  badEntry?: string;
}

/** As CUDA does, it ignores what follows a number, and ends the list at an entry that is not of the first one's form. */
export function parseVisibleDevices(text: string): VisibleDevices {
  const words = text.split(",").map((word) => word.trim());
  if (words.at(-1) === "") words.pop();
  const asName = (word: string) => (/^(GPU|MIG)-./.test(word) ? word : undefined);
  const asNumber = (word: string) => (/^\+?\d/.test(word) ? Number.parseInt(word, 10) : undefined);
  return asName(words[0] ?? "") ? readUntilInvalid(words, asName) : readUntilInvalid(words, asNumber);
}

function readUntilInvalid<T>(words: string[], read: (word: string) => T | undefined) {
  const entries: T[] = [];
  for (const word of words) {
    const entry = read(word);
    if (entry === undefined) return { entries, badEntry: word };
    if (entries.includes(entry)) return { entries: [], badEntry: word };
    entries.push(entry);
  }
  return { entries };
}
