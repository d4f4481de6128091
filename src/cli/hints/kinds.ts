import { Machine } from "../../host/machine.js";
import { loadVendors } from "../../inventory/registry.js";
import { kindMeantBy } from "../../vendors/other-names.js";
import type { Flags } from "../command.js";
import type { Correction } from "./correction.js";

/** A plugin may have taken a name such as `npu`, which then means its own kind. */
export async function kindReader(): Promise<(typed: string) => string | undefined> {
  const known = (await loadVendors(new Machine())).map(({ kind }) => kind);
  return (typed) => (known.includes(typed.trim().toLowerCase()) ? typed : kindMeantBy(typed));
}

/**
 * For `--kind gpu`, `--devices gpu:0` and `--kind cuda:0`.
 * @param args Those of chipmux, without the command that it is to run.
 */
export async function correctKind(flags: Flags, args: string[]): Promise<Correction | undefined> {
  const kindFor = await kindReader();
  const words = args.flatMap((word) => /^(--kind|--devices?)=(.*)$/s.exec(word)?.slice(1) ?? word);
  for (const [at, word] of words.entries()) {
    const flag = words[at - 1] ?? "";
    const isKind = flag === "--kind" || flag === "-k";
    if (isKind && word.includes(":"))
      return { words: flags.devices ? words.with(at - 1, "--devices") : words.with(at, word.replace(/:.*/s, "")) };
    if (flag === "--name" || flag === "--note") continue;
    const corrected = word.replace(isKind ? /^.+$/ : /(?<=^|,)\w+(?=:\d)/g, (typed) => kindFor(typed) ?? typed);
    if (corrected !== word) return { words: words.with(at, corrected) };
  }
  return undefined;
}
