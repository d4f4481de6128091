import { execFileSync } from "node:child_process";
import { networkInterfaces } from "node:os";
import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import type { Machine } from "../../../host/machine.js";
import { discoverChips } from "../../../vendors/tpu/discover.js";
import { findSlice } from "../../../vendors/tpu/identity.js";
import { checkRayPython, installRay } from "../../ray/python.js";
import type { HostReport, RequestOf } from "../protocol.js";

/** With it, the venv sees the frameworks that the host has. Without pip of its own, it needs no python3-venv. */
const VENV_FLAGS = ["--system-site-packages", "--without-pip"];
const VERSIONS = "import platform, importlib.metadata as m; print(m.version('ray'), platform.python_version())";

/** Describes this host, and installs Ray if it has none. */
export async function inspect(machine: Machine, { python: named }: RequestOf<"inspect">): Promise<HostReport> {
  const { env } = machine;
  const chips = discoverChips(machine);
  const python =
    named === undefined
      ? (orUndefined(() => checkRayPython("python3", env)) ?? installRay(env, () => {}, VENV_FLAGS))
      : checkRayPython(named.replace(/^~\//, "./"), env);
  const [ray = "", version = ""] = execFileSync(python, ["-c", VERSIONS], { env, encoding: "utf8" }).trim().split(" ");
  const slice = chips.length > 0 ? await findSlice(machine, chips) : undefined;
  const versions = { ray, python: version };
  return { address: ownAddress(machine), chips: chips.length, slice, python, versions, warnings: machine.warnings };
}

/** The one that ssh came in by, unless that is loopback or IPv6. Behind a cloud's NAT it is the internal one. */
function ownAddress({ env }: Machine): string {
  const addresses = Object.values(networkInterfaces())
    .flatMap((entries) => entries ?? [])
    .flatMap(({ family, internal, address }) => (family === "IPv4" && !internal ? address : []));
  const address = addresses.find((candidate) => candidate === env.SSH_CONNECTION?.split(" ")[2]) ?? addresses[0];
  if (address) return address;
  throw new ChipmuxError(
    "CLUSTER_FAILED",
    "it has no IPv4 address but loopback",
    "Give it one that the others can reach.",
  );
}
