import { readFileSync } from "node:fs";
import * as v from "valibot";
import { ChipmuxError, messageOf } from "../common/errors.js";
import { validate } from "../common/validate.js";

// What vendors' libraries and device nodes answer on a simulated host. It is data: a replay loads and runs nothing.

/** In the simulated `/sys`, which `sim --mount` brings along, and where no real host can have it. */
export const ANSWERS_FILE = "/sys/chipmux-answers.json";

/** A function, so that a real host does not pay for building it. */
export function answersSchema() {
  const position = v.pipe(v.string(), v.regex(/^\d{1,9}$/));
  /** Offset → the bytes there, as Latin-1, which keeps their text readable. All other bytes are 0. */
  const contents = v.record(position, v.string());
  const call = v.object({
    /** The name of a library's function; or of a node, `open`, `ioctl` or `clock`. */
    function: v.string(),
    /** The arguments, and then the buffers that they point to. A shorter list matches whatever follows it. */
    given: v.array(v.union([v.string(), v.object({ bytes: v.number(), contents })])),
    result: v.optional(v.number()),
    error: v.optional(v.string()),
    /** Position in `given` → what that buffer held afterwards, if it had changed. */
    wrote: v.optional(v.record(position, contents)),
    /**
     * For a call that lists processes: it lists those that have `node` open now. One buffer gets their number, and
     * another a copy of `record` for each, with the pid as its first four bytes.
     */
    lists: v.optional(v.object({ node: v.string(), countAt: v.number(), recordsAt: v.number(), record: v.string() })),
  });
  return v.object({
    /** The process that asked, which a driver may have listed among its users. */
    asker: v.optional(v.object({ pid: v.number(), inPidNamespace: v.boolean() })),
    /** By file name, without the folder. One that is not here is not installed. */
    libraries: v.record(v.string(), v.array(call)),
    nodes: v.record(v.string(), v.array(call)),
  });
}

export type Answers = v.InferOutput<ReturnType<typeof answersSchema>>;
export type Call = Answers["nodes"][string][number];
export type Contents = NonNullable<Call["wrote"]>[string];

export function readAnswers(path: string): Answers {
  try {
    return validate(answersSchema(), JSON.parse(readFileSync(path, "utf8")));
  } catch (error) {
    const fix = "Build the simulated host again with `chipmux sim`.";
    throw new ChipmuxError("BAD_FILE", `cannot read ${path}: ${messageOf(error)}`, fix, { cause: error });
  }
}

export function contentsOf(bytes: Buffer): Contents {
  const stretches = bytes.toString("latin1").matchAll(/[^\0]+(?:\0{1,7}[^\0]+)*/g);
  return Object.fromEntries(Array.from(stretches, (stretch) => [stretch.index, stretch[0]]));
}

export function functionName(prototype: string): string {
  return prototype.match(/(\w+)\s*\(/)?.[1] ?? prototype;
}
