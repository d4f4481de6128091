import { koffi, libc } from "./native.js";

const names = new Map<number, string>();

export function ownUid(): number {
  return process.geteuid?.() ?? 0;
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
