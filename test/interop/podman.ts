import { execFileSync } from "node:child_process";
import { copyFileSync, lstatSync, mkdirSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { onTestFinished } from "vitest";
import { shellJoin } from "../../src/common/text.js";
import { NODES_STAND_IN } from "../support/extra-devices.js";
import type { TestHost } from "../support/host.js";
import { peer } from "./peers.js";

/** Has busybox and nothing else. */
export const IMAGE = "localhost/busybox";
/** Goes after our own arguments. Lifting the limit takes a capability that root lacks where CI is itself a container. */
export const KEEP_MEMLOCK = "--ulimit=memlock=65536:65536";
/** Reserved for local use, so no driver answers. */
export const NODE_MAJOR = 60;

/** crun refuses a mixture of both cgroup versions, and has no need of either here. */
const PRIVATE_MOUNTS = `
  for folder in /run /var/lib /var/cache /dev/shm; do mount -t tmpfs private "$folder"; done
  if [ -d /sys/fs/cgroup/unified ]; then mount --bind /sys/fs/cgroup/unified /sys/fs/cgroup; fi
  ip link set lo up; echo ready; exec cat`;

const CONTAINERS_CONF = `
[containers]
cgroups = "disabled"
netns = "none"
default_ulimits = []
log_driver = "k8s-file"
[engine]
runtime = "crun"
events_logger = "file"
cgroup_manager = "cgroupfs"
`;

/** Only an image from a local file is accepted. */
const ANY_FILE = { "": [{ type: "insecureAcceptAnything" }] };
const POLICY = { default: [{ type: "reject" }], transports: { tarball: ANY_FILE, "docker-archive": ANY_FILE } };

/**
 * Puts a `podman` on the simulated host's `PATH`. It works in mount and network namespaces of its own, with only
 * loopback, and reads CDI specs from the host's `/var/run/cdi`. It needs root.
 * @returns The words that run any command in those namespaces.
 */
export async function installPodman(host: TestHost): Promise<string[]> {
  const keeper = host.spawn(["unshare", "--mount", "--net", "--propagation=private", "sh", "-ec", PRIVATE_MOUNTS]);
  await keeper.shows(/ready/);
  host.tree.folder("/var/run/cdi");
  host.tree.file("/etc/containers.conf", CONTAINERS_CONF);
  host.tree.file("/podman/.config/containers/policy.json", JSON.stringify(POLICY));
  const settings = [
    `HOME=${host.root}/podman`,
    `CONTAINERS_CONF=${host.root}/etc/containers.conf`,
    `PATH=${peer("containers", "bin")}:${peer("catatonit", "usr/bin")}:${process.env.PATH}`,
  ];
  const storage = ["--root=/var/lib/storage", "--runroot=/run/storage", "--storage-driver=vfs"];
  const podman = [peer("containers", "bin/podman"), ...storage, `--cdi-spec-dir=${host.root}/var/run/cdi`];
  const inside = ["nsenter", `--target=${keeper.pid}`, "--mount", "--net", "env", ...settings];
  host.tree.file("/run/bin/podman", `#!/bin/sh\nexec ${shellJoin([...inside, ...podman])} "$@"\n`, 0o755);

  const run = (...args: string[]) =>
    execFileSync(`${host.root}/run/bin/podman`, args, { env: host.env, stdio: "pipe" });
  onTestFinished(() => void run("rm", "--all", "--force", "--time=0"));
  run("import", packBusybox(`${host.root}/image`), IMAGE);
  return inside;
}

function packBusybox(folder: string): string {
  for (const name of ["bin", "etc", "tmp"]) mkdirSync(`${folder}/${name}`, { recursive: true });
  copyFileSync("/bin/busybox", `${folder}/bin/busybox`);
  const applets = execFileSync("/bin/busybox", ["--list"], { encoding: "utf8" }).trim().split("\n");
  for (const applet of applets.filter((name) => name !== "busybox")) symlinkSync("busybox", `${folder}/bin/${applet}`);
  execFileSync("tar", ["-cf", `${folder}.tar`, "-C", folder, "."]);
  return `${folder}.tar`;
}

/**
 * Engines take only true device nodes, where a simulated host has plain files.
 * @returns The host's name for each node, by its minor number.
 */
export function makeRealNodes({ root, env }: TestHost): string[] {
  Object.assign(env, NODES_STAND_IN);
  const nodes = readdirSync(`${root}/dev`, { recursive: true, encoding: "utf8" })
    .map((name) => `/dev/${name}`)
    .filter((node) => lstatSync(root + node).isFile());
  for (const [minor, node] of nodes.entries()) {
    rmSync(root + node);
    execFileSync("mknod", ["--mode=666", root + node, "c", String(NODE_MAJOR), String(minor)]);
  }
  return nodes;
}
