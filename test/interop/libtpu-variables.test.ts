import { expect, test } from "vitest";
import { installation } from "../support/host.js";
import { parseVariables } from "../support/process.js";
import { startMounted, words } from "./peers.js";
import { blocksOf, devicesFlag, EXPORT_LEFTOVERS, LIBTPU_PROFILES, libtpuVariables } from "./tpu-leases.js";

// CI cannot ask libtpu whether it accepts a lease's variables. So it checks that they are the ones that libtpu did accept.

const PREFACE = `# The variables that libtpu reads, in each case that test/libtpu starts the real library on.
# A job has the variables under its own heading and under the headings that it is nested in, and no others.
#
# These are the values at commit b942250, where that suite passed. docs/support.md says with which versions.
# Change one only if \`npm run test:libtpu\` passes with the change, and then name that commit here and there.
`;

type Variables = Record<string, string>;

/** A job with its variables, or a heading over several. */
type Section = { title: string } & ({ variables: Variables } | { parts: Section[] });

/** Runs commands that each print their environment, one after another on a host. */
async function environmentsOf(profile: string, commands: string[], prelude = ""): Promise<Variables[]> {
  const script = ["set -e", prelude, ...commands.map((command) => `${command}; echo ---`)].join("\n");
  const { code, stdout, stderr } = await startMounted(profile, script).finish();
  expect(code, stderr).toBe(0);
  const environments = stdout.split("---\n").slice(0, -1);
  return environments.map((text) => libtpuVariables(parseVariables(text)));
}

async function everyLease(profile: string): Promise<Section> {
  const sizes: Section[] = [];
  for (const [size, blocks] of blocksOf(profile)) {
    const run = (flags: string) => blocks.map((block) => `chipmux run ${flags} ${devicesFlag(block)} -- env`);
    const [plain = [], isolated = []] = await Promise.all(
      ["", "--isolate"].map((flags) => environmentsOf(profile, run(flags), EXPORT_LEFTOVERS)),
    );
    const parts = blocks.map((block, index) => ({
      title: devicesFlag(block),
      parts: [
        { title: "without --isolate", variables: plain[index] as Variables },
        { title: "with --isolate", variables: isolated[index] as Variables },
      ],
    }));
    sizes.push({ title: `leases of ${size}`, parts });
  }
  return { title: profile, parts: sizes };
}

async function oneJob(profile: string, title: string, command: string): Promise<Section> {
  const [variables = {}] = await environmentsOf(profile, [command]);
  return { title: `${profile}, ${title}`, variables };
}

function sharedLines(section: Section): string[] {
  if ("variables" in section) return Object.entries(section.variables).map((entry) => entry.join("="));
  return section.parts.map(sharedLines).reduce((shared, lines) => shared.filter((line) => lines.includes(line)));
}

/** States each variable once, under the outermost heading that it holds for. */
function outline(section: Section, stated: string[] = []): string[] {
  const shared = sharedLines(section);
  const own = shared.filter((line) => !stated.includes(line)).sort();
  const nested = "parts" in section ? section.parts.flatMap((part) => outline(part, shared)) : [];
  const body = [...own, ...nested].map((line) => `  ${line}`);
  return body.length > 0 ? [`${section.title}:`, ...body] : [];
}

test("every lease has the variables that the real libtpu accepted", async () => {
  const openAccelerator = words(
    ...["env", `TPU_LIBRARY_PATH=${installation}/libtpu.so`, "PLUGIN_ON_LOAD=env >/tmp/loaded", process.execPath, "-e"],
    `import("${installation}/dist/index.js").then(({ Accelerator }) => new Accelerator("tpu:5"))`,
  );
  const sections: Section[] = [];
  for (const profile of LIBTPU_PROFILES) sections.push(await everyLease(profile));
  sections.push(
    await oneJob("slice", "--join-slice", "chipmux run --join-slice -- env"),
    await oneJob("v6e-8", "tpu:6,tpu:7 with no /dev/vfio/10", "rm /dev/vfio/10; chipmux run --devices tpu:6,7 -- env"),
    await oneJob("v6e-8", 'new Accelerator("tpu:5")', `${openAccelerator} >&2; cat /tmp/loaded`),
  );
  const text = [PREFACE, ...sections.map((section) => `${outline(section).join("\n")}\n`)].join("\n");
  await expect(text).toMatchFileSnapshot("libtpu-variables.txt");
});
