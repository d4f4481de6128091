/** Any two shorter names are within one slip of each other. */
const SHORTEST = 3;

/** Case and punctuation aside, whether one letter is wrong, missing or added, or two are swapped. */
export function isMisspelling(given: string, name: string): boolean {
  const [a, b] = [given, name].map((text) => text.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "")) as [string, string];
  if (a === b) return true;
  if (Math.max(a.length, b.length) < SHORTEST) return false;
  let at = 0;
  while (a[at] === b[at]) at++;
  const agreeAfter = (inA: number, inB: number) => a.slice(at + inA) === b.slice(at + inB);
  const areSwapped = a[at] === b[at + 1] && a[at + 1] === b[at] && agreeAfter(2, 2);
  return agreeAfter(1, 1) || agreeAfter(1, 0) || agreeAfter(0, 1) || areSwapped;
}

/** The one name that was meant by a word that is cut short or misspelt. */
export function nameMeantBy(typed: string, names: readonly string[]): string | undefined {
  if (names.includes(typed)) return typed;
  if (typed.length < SHORTEST) return undefined;
  const begun = names.filter((name) => name.startsWith(typed));
  const [only, ...others] = begun.length > 0 ? begun : names.filter((name) => isMisspelling(typed, name));
  return others.length === 0 ? only : undefined;
}
