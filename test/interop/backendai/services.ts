import { execFileSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { expect } from "vitest";
import type { TestHost } from "../../support/host.js";
import { peer } from "../peers.js";
import { installPodman } from "../podman.js";

/** Has a few files of its own, and this machine's `/usr`. */
export const KERNEL_IMAGE = "skeleton";
const SOCKET = "/run/podman.sock";
const ENGINE = `unix://${SOCKET}`;
/** A new title would overwrite its environment, by which the test finds and ends it. */
const VALKEY_FLAGS = "--bind 127.0.0.1 --dir /run --set-proc-title no".split(" ");
/** Likewise, for the `setproctitle` package. */
const AGENT_KEEPS_ENVIRONMENT = "SPT_NOENV=1";

/**
 * Starts etcd, Valkey and Podman's Docker-compatible service, in namespaces with only loopback.
 * @param settings For etcd, by their keys under `config/`.
 * @returns The words that run an agent beside them, in the host's working directory.
 */
export async function startServices(host: TestHost, settings: Record<string, string> = {}): Promise<string[]> {
  const inside = await installPodman(host);
  symlinkSync("podman", `${host.root}/run/bin/docker`);
  const start = (...command: string[]) => host.spawn([...inside, ...command]);
  const etcd = start(peer("backendai", "bin/etcd"), "--data-dir=/run/etcd");
  const valkey = start(peer("backendai", "bin/valkey-server"), ...VALKEY_FLAGS);
  host.spawn(["podman", "system", "service", "--time=0", ENGINE]);
  importSkeleton(host);
  await etcd.shows(/ready to serve client requests/);
  await valkey.shows(/Ready to accept connections/);
  for (const [key, value] of Object.entries({ "redis/addr": "127.0.0.1:6379", ...settings })) {
    const put = start(peer("backendai", "bin/etcdctl"), "put", `/sorna/test/config/${key}`, value);
    expect(await put.finish()).toMatchObject({ code: 0 });
  }
  await expect.poll(async () => (await start("test", "-S", SOCKET).finish()).code).toBe(0);
  const variables = [`DOCKER_HOST=${ENGINE}`, `PATH=${host.env.PATH}`, AGENT_KEEPS_ENVIRONMENT];
  return [...inside, "env", `--chdir=${host.root}/home`, ...variables];
}

function importSkeleton(host: TestHost): void {
  const { tree, root } = host;
  tree.file("/skeleton/etc/passwd", "root:x:0:0::/root:/bin/bash\n");
  tree.file("/skeleton/etc/group", "root:x:0:\nshadow:x:42:\n");
  tree.file("/skeleton/etc/shadow", "root:*:20000::::::\n");
  tree.folder("/skeleton/tmp", 0o1777);
  for (const name of ["bin", "sbin", "lib", "lib64"]) tree.rawLink(`/skeleton/${name}`, `usr/${name}`);
  execFileSync("tar", ["-cf", `${root}/skeleton.tar`, "-C", `${root}/skeleton`, "."]);
  execFileSync("podman", ["import", "--quiet", `${root}/skeleton.tar`, KERNEL_IMAGE], { env: host.env });
  const usr = { Type: "bind", Source: "/usr", Target: "/usr", ReadOnly: true };
  host.write("agent-docker-container-opts.json", JSON.stringify({ HostConfig: { Mounts: [usr] } }));
}
