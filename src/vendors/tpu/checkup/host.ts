import { type Check, type Exam, fail, pass, warn } from "../../checkup.js";
import type { Chip } from "../discover.js";

const HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage/enabled";
const DEFAULT_LOG_FOLDER = "/tmp/tpu_logs";

/** The Cloud TPU API's VM images, by generation. */
const IMAGES: Record<string, string> = {
  v5e: "v2-alpha-tpuv5-lite",
  v5p: "v2-alpha-tpuv5",
  v6e: "v2-alpha-tpuv6e",
  ...Object.fromEntries(["v2", "v3", "v4lite", "v4"].map((name) => [name, "tpu-ubuntu2204-base"])),
};

export function driverFix(_exam: Exam<Chip>, { generation }: Chip): string {
  const image = IMAGES[generation.name];
  const how = image ? `with --version=${image}` : `from Google's image for ${generation.model}`;
  return `The VM's image does not fit its chips, and pip will not help. Create the VM again ${how}.`;
}

const hugePages: Check<Chip> = {
  id: "tpu.huge-pages",
  after: ["tpu.driver"],
  run({ host, all: [chip] }) {
    const mode = host.read(HUGE_PAGES)?.match(/\[(\w+)\]/)?.[1];
    if (mode === undefined || chip?.generation.usualDriver !== "vfio") return undefined;
    if (mode === "always") return pass("Transparent huge pages are on");
    return warn(
      `Transparent huge pages are set to ${mode}, which makes jobs slow to start and to exit`,
      `echo always | sudo tee ${HUGE_PAGES}`,
    );
  },
};

const logFolder: Check<Chip> = {
  id: "tpu.log-folder",
  run({ host }) {
    const named = host.env.TPU_LOG_DIR;
    if (named === "disabled") return pass("libtpu's logs are switched off");
    const folder = named || DEFAULT_LOG_FOLDER;
    if (named ? host.canWriteIn(named) : host.access(folder) !== "denied") return pass(`libtpu can log to ${folder}`);
    return warn(
      `This user cannot write in ${folder}, so libtpu will fill the job's output with complaints`,
      'mkdir -p "$HOME/tpu_logs" && export TPU_LOG_DIR="$HOME/tpu_logs"',
    );
  },
};

const network: Check<Chip> = {
  id: "tpu.network",
  after: ["tpu.driver"],
  run({ host, inContainer, all: [chip] }) {
    const interfaces = host.list("/sys/class/net");
    if (!inContainer || interfaces.length === 0 || chip?.generation.name !== "v6e") return undefined;
    // Only the host's namespace has an interface with hardware behind it.
    const sharesNetwork = interfaces.some((name) => host.linkName(`/sys/class/net/${name}/device`));
    if (sharesNetwork || host.env.VBAR_CONTROL_SERVICE_URL) return pass("libtpu has a route to the host's port 8353");
    return fail(
      "This container has a network of its own, and on v6e libtpu must reach the host's port 8353",
      "Start it with --network=host, or set VBAR_CONTROL_SERVICE_URL=HOST_ADDRESS:8353",
    );
  },
};

const loader: Check<Chip> = {
  id: "env.tpu-loader",
  run({ host: { env } }) {
    if (env.TPU_LOAD_LIBRARY === "0")
      return fail("TPU_LOAD_LIBRARY=0 forbids loading libtpu", "unset TPU_LOAD_LIBRARY");
    const allowsMany = env.ALLOW_MULTIPLE_LIBTPU_LOAD;
    if (!allowsMany || allowsMany === "true" || !/^\s*(true|yes|on)\s*$/i.test(allowsMany)) return undefined;
    return warn(
      `libtpu takes ALLOW_MULTIPLE_LIBTPU_LOAD=${allowsMany} to mean no`,
      "export ALLOW_MULTIPLE_LIBTPU_LOAD=1",
    );
  },
};

export const HOST_CHECKS = [network, hugePages, logFolder, loader];
