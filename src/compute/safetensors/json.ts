import { ChipmuxError, orUndefined } from "../../common/errors.js";
import { isPlainObject } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { bytesAt, type Content } from "../files/content.js";

const CHUNK_BYTES = 1024 * 1024;
/** Enough for a million tensors. V8 ends the process, rather than throw, when parsing outgrows its heap. */
const MOST_LISTS_AND_OBJECTS = 3_000_001;

/** Makes the error for what is wrong with a text, such as `is not JSON`. */
type Refuse = (problem: string) => ChipmuxError;

/** Reads a JSON object in which no key repeats. It stops where the text does, however long it is said to be. */
export async function readJsonObject(
  content: Content,
  span: { start: number; end: number },
  refuse: Refuse,
): Promise<Record<string, unknown>> {
  const decoder = new TextDecoder("utf-8", { fatal: true });
  let text = "";
  for (let start = span.start; start < span.end; start += CHUNK_BYTES) {
    const end = Math.min(start + CHUNK_BYTES, span.end);
    const bytes = await bytesAt(content, { start, end });
    const more = orUndefined(() => decoder.decode(bytes, { stream: end < span.end }));
    if (more === undefined || more.includes("\0")) throw refuse("is not JSON");
    text += more;
  }
  try {
    checkStructure(text, refuse);
    const value: unknown = JSON.parse(text);
    if (isPlainObject(value)) return value;
  } catch (error) {
    throw error instanceof ChipmuxError ? error : refuse("is not JSON");
  }
  throw refuse("is not a JSON object");
}

/** `JSON.parse` would keep the last of two equal keys without a word. */
function checkStructure(text: string, refuse: Refuse): void {
  const keysOfOpenObjects: (Set<string> | undefined)[] = [];
  let [depth, opened, stringStart, stringEnd] = [0, 0, 0, 0];
  let isInString = false;
  for (let at = 0; at < text.length; at++) {
    const character = text[at];
    if (isInString) {
      if (character === "\\") at++;
      isInString = character !== '"';
      stringEnd = at + 1;
    } else if (character === '"') {
      isInString = true;
      stringStart = at;
    } else if (character === "{" || character === "[") {
      if (++opened > MOST_LISTS_AND_OBJECTS) throw refuse("has more entries than a million tensors need");
      keysOfOpenObjects[++depth] = undefined;
    } else if (character === "}" || character === "]") {
      depth--;
    } else if (character === ":") {
      const key: string = JSON.parse(text.slice(stringStart, stringEnd));
      const keys = keysOfOpenObjects[depth] ?? new Set();
      if (keys.has(key)) throw refuse(`has ${describe(key)} twice`);
      keysOfOpenObjects[depth] = keys.add(key);
    }
  }
}
