const SHORTEST = 3;

/** The one name that was meant by a word that is cut short, or has a letter wrong, missing, added or out of place. */
export function nameMeantBy(typed: string, names: readonly string[]): string | undefined {
  if (names.includes(typed)) return typed;
  if (typed.length < SHORTEST) return undefined;
  const variants = withOneLetterLess(typed);
  const begun = names.filter((name) => name.startsWith(typed));
  const near = names.filter((name) => withOneLetterLess(name).some((variant) => variants.includes(variant)));
  const [only, ...others] = begun.length > 0 ? begun : near;
  return others.length === 0 ? only : undefined;
}

/** The word itself comes first. */
function withOneLetterLess(word: string): string[] {
  return [word, ...Array.from(word, (_, at) => word.slice(0, at) + word.slice(at + 1))];
}
