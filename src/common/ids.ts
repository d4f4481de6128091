export const ID_LENGTH = 7;

/** For a claim, a job or a sweep. It is short enough to type, and starts with a letter so that it is no pid. */
export function newId(): string {
  const pick = (characters: string) => characters[Math.floor(Math.random() * characters.length)];
  const letters = "abcdefghjkmnpqrstuvwxyz";
  return pick(letters) + Array.from({ length: ID_LENGTH - 1 }, () => pick(`${letters}23456789`)).join("");
}
