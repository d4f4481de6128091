import { readFileSync, statSync } from "node:fs";
import { dirname, join, normalize } from "node:path";
import * as v from "valibot";
import { ChipmuxError, errnoOf, messageOf } from "../common/errors.js";
import { validate } from "../common/validate.js";
import { ANSWERS_FILE, answersSchema } from "../host/answers.js";
import type { Tree } from "./tree.js";

export const CAPTURE_VERSION = 2;
const LARGEST_CAPTURE_BYTES = 32 * 1024 * 1024;

/** A replay keeps its own state and commands in `/run`, which a capture must not be able to replace. */
const isSafePath = (path: string) => /^\/(?!run(\/|$))[^\0]*[^/\0]$/.test(path) && normalize(path) === path;

/** chipmux's own files, apart from its settings. A job in a planted history could be run again. */
const isOwnState = (path: string) => path.replace(/^\/etc\/chipmux\b/, "").includes("/chipmux");

const captureSchema = v.object({
  format: v.literal("chipmux-capture"),
  version: v.picklist([1, CAPTURE_VERSION]),
  /** The release that wrote it. */
  chipmux: v.string(),
  entries: v.record(
    v.pipe(v.string(), v.check(isSafePath, "is not a path that a capture may hold")),
    v.variant("type", [
      v.object({ type: v.literal("folder") }),
      v.object({ type: v.literal("file"), text: v.string(), mode: v.optional(v.number()) }),
      v.object({ type: v.literal("link"), target: v.pipe(v.string(), v.nonEmpty()) }),
    ]),
  ),
  /** Version 1 has none. */
  answers: v.optional(answersSchema(), { libraries: {}, nodes: {} }),
  /** What `ls --json` gave on the host, masked. It is for people: a replay does not read it. */
  listing: v.unknown(),
});

export type Capture = v.InferOutput<typeof captureSchema>;
export type Entry = Capture["entries"][string];

export function readCapture(path: string): Capture {
  try {
    const stats = statSync(path);
    if (!stats.isFile()) throw new Error("it is not a file; for a host's tree, set CHIPMUX_ROOT to its folder");
    if (stats.size > LARGEST_CAPTURE_BYTES) throw new Error("it is larger than 32 MiB");
    const json = JSON.parse(new TextDecoder().decode(readFileSync(path)));
    if (json?.version > CAPTURE_VERSION) throw new Error("a newer chipmux wrote it");
    const capture = validate(captureSchema, json);
    checkLinks(capture);
    return capture;
  } catch (error) {
    const message = `cannot replay ${path}: ${errnoOf(error) === "ENOENT" ? "there is no such file" : messageOf(error)}`;
    throw new ChipmuxError("BAD_FILE", message, "Give a file written by `chipmux capture`.", { cause: error });
  }
}

/** Captures come from strangers. Nothing may be written through a link, and no link may lead out of the tree. */
function checkLinks({ entries }: Capture): void {
  for (const [path, entry] of Object.entries(entries)) {
    for (let parent = dirname(path); parent !== "/"; parent = dirname(parent)) {
      if ((entries[parent]?.type ?? "folder") !== "folder") throw new Error(`${path} lies beneath a file or a link`);
    }
    // A descriptor's link is only ever read as text, and may say anything. So no other link may lead to one.
    if (entry.type !== "link" || /^\/proc\/\d+\/fd\/\d+$/.test(path)) continue;
    const climbs = normalize(entry.target) !== entry.target || join(`.${dirname(path)}`, entry.target).startsWith("..");
    const mayReachDescriptor = entry.target.split("/").includes("fd");
    if (entry.target.startsWith("/") || climbs || mayReachDescriptor)
      throw new Error(`${path} leads out of the capture`);
  }
}

export function unpackCapture({ entries, answers }: Capture, tree: Tree): void {
  tree.file(ANSWERS_FILE, JSON.stringify(answers));
  for (const [path, entry] of Object.entries(entries).filter(([path]) => !isOwnState(path))) {
    if (entry.type === "link") tree.rawLink(path, entry.target);
    else if (entry.type === "file") tree.file(path, entry.text, (entry.mode ?? 0o644) & 0o666);
    else if (path !== "/tmp") tree.folder(path);
  }
}
