import { usageError } from "../common/errors.js";
import { koffi, libc } from "./native.js";

const names = new Map<number, string>();

export function ownUid(): number {
  return process.geteuid?.() ?? 0;
}

/** Whether this process may look into, or act on, what belongs to that user. */
export function mayActFor(uid: number): boolean {
  return uid === ownUid() || ownUid() === 0;
}

/** Asks libc rather than `/etc/passwd`, because cloud VMs and clusters keep their accounts elsewhere. */
export function userName(uid: number): string {
  let name = names.get(uid);
  if (name === undefined) {
    const entry = libc("void *getpwuid(uint32_t uid)")(uid);
    name = entry ? (koffi().decode(entry, "const char *") as string) : String(uid);
    names.set(uid, name);
  }
  return name;
}

/** For a login name or a uid, as it is typed. Undefined if it is neither. */
export function uidOf(typed: string): number | undefined {
  const lookUp = libc("void *getpwnam(const char *name)");
  const name = typed.trim();
  const entry = lookUp(name) ?? lookUp(name.toLowerCase());
  // The uid follows the pointers to the name and the password.
  if (entry) return koffi().decode(entry, 16, "uint32_t") as number;
  return /^\d{1,10}$/.test(name) ? Number(name) : undefined;
}

export function requireUid(typed: string): number {
  const uid = uidOf(typed);
  if (uid === undefined) throw usageError(`there is no user "${typed}"`, "Give a login name or a uid.");
  return uid;
}
