import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { test } from "vitest";

/** Something that a test needs beyond Node, Python and a compiler. */
export interface Need {
  met: boolean;
  /** Why the test is skipped without it, and what to do. */
  reason: string;
}

export const ADA = 60_101;
export const BOB = 60_102;

/** CI installs everything, so there a test that lacks something fails instead of being skipped. */
const works = (command: string, args: string[], options = {}) =>
  process.env.CI === "true" || spawnSync(command, args, { stdio: "ignore", cwd: "/", ...options }).status === 0;

const isRoot = process.getuid?.() === 0;

export const twoUsers: Need = {
  met: isRoot && works(process.execPath, ["-e", "0"], { uid: ADA, gid: ADA }),
  reason: isRoot
    ? `They act as other users, who cannot run ${process.execPath}. Install Node in a folder that everybody can read.`
    : 'They act as other users, which needs root. Run `sudo env "PATH=$PATH" npm test`.',
};

export const bubblewrap: Need = {
  met: works("bwrap", ["--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "true"]),
  reason:
    "They need bubblewrap, on a system that lets it make namespaces. Install it with `apt install bubblewrap` or `dnf install bubblewrap`.",
};

export function outsideFile(path: string): Need {
  return { met: existsSync(path), reason: `They read ${path}, which is not in the repository. Put a copy there.` };
}

/** Other users where the tests run as root, whom no permission stops. Otherwise both are this user. */
export const [ordinaryUser, secondUser] = twoUsers.met ? [{ uid: ADA }, { uid: BOB }] : [{}, {}];

/** For tests of a job that should behave the same with and without `--isolate`. */
export const ISOLATIONS = [
  { flags: "", needs: [] },
  { flags: "--isolate", needs: [bubblewrap] },
];

/** Like `test`, but skips with a reason, which skip-reporter.ts prints, if a need is not met. */
export function testWith(...needs: Need[]) {
  const unmet = needs.find(({ met }) => !met);
  return test.extend<{ needs: undefined }>({
    needs: [({ skip }, use) => (unmet ? skip(unmet.reason) : use(undefined)), { auto: true }],
  });
}
