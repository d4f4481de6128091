import { execFileSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { resolve } from "node:path";
import { liveProcesses } from "../../src/host/processes.js";
import { createSimulation } from "../../src/sim/simulation.js";
import { Tree } from "../../src/sim/tree.js";
import { CHIPMUX, installation, simulate } from "../support/host.js";
import type { Outcome, TestProcess } from "../support/process.js";
import { peer } from "./peers.js";

/** From the block that is reserved for documentation. No namespace has a route beyond it. */
const NETWORK = "192.0.2";
/** Without a MAC address, a bridge borrows a port's. The loss of that host would stall the others' open connections. */
const SWITCH = `ip link set lo up; ip link add switch address 02:00:00:00:00:01 type bridge
  ip address add ${NETWORK}.1/24 dev switch; ip link set switch up; echo ready; exec cat`;

/** A host's own files are at /mnt, and it has no Node. The shell stays as process 1, to collect orphans. */
const BOOT = `mount --bind "$1" /mnt; hostname "$2"; mount -t tmpfs private /dev/shm; mount --bind /dev/null "$3"
  # sshd wants a /var/empty. The rest of /var stays visible, since the checkout may be there.
  mkdir -p -m 755 /dev/shm/var/empty
  for folder in /var/*/; do mkdir -p "/dev/shm$folder"; mount --rbind "$folder" "/dev/shm$folder"; done
  mount --rbind /dev/shm/var /var
  for file in passwd hosts nsswitch.conf; do mount --bind "/mnt/etc/$file" "/etc/$file"; done
  ip link set lo up; echo booted; read -r address; ip address add "$address/24" dev eth0; ip link set eth0 up
  "$4" -D -e -f /mnt/etc/sshd_config; exit`;

export interface SshHost {
  address: string;
  /** Its files, from outside. */
  root: string;
  machine: TestProcess;
  /** The command lines of all that runs there. */
  commands(): { pid: number; command: string }[];
}

/** Hosts with a real sshd, each in namespaces of its own, on one switch with the client. It needs root. */
export class SshNetwork {
  readonly #client = simulate("cpu");
  readonly #switch = this.#client.spawn(["unshare", "--net", "sh", "-ec", SWITCH]);
  readonly #enter = ["nsenter", `--target=${this.#switch.pid}`, "--net"];
  readonly #key = `${this.#client.root}/key`;
  readonly ssh = `${peer("openssh", "bin/ssh")} -F ${this.#client.root}/ssh_config`;
  readonly hosts: SshHost[] = [];

  constructor() {
    const { root, tree } = this.#client;
    execFileSync(peer("openssh", "bin/ssh-keygen"), ["-q", "-t", "ed25519", "-N", "", "-f", this.#key]);
    const trust = `UserKnownHostsFile ${root}/known_hosts\nStrictHostKeyChecking accept-new\n`;
    tree.file("/ssh_config", `User root\nIdentityFile ${this.#key}\nIdentityAgent none\n${trust}`);
    for (const [name, file] of Object.entries({
      gcloud: resolve("test/stand-ins/gcloud.sh"),
      ssh: peer("openssh", "bin/ssh"),
    }))
      symlinkSync(file, `${root}/run/bin/${name}`);
  }

  /** @param env Added to what its logins get. */
  async addHost(profile: string, workerId?: number, env: Record<string, string> = {}): Promise<SshHost> {
    const number = 10 + this.hosts.length;
    const [name, address] = [`host${number}`, `${NETWORK}.${number}`];
    const { root } = createSimulation(profile, { folder: `${this.#client.root}/${name}`, workerId });
    this.#configure(new Tree(root), name, address, env);
    const namespaces = ["--net", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"];
    const boot = ["sh", "-ec", BOOT, "sh", root, name, process.execPath, peer("openssh", "bin/sshd")];
    const machine = this.#client.spawn(["unshare", ...namespaces, ...boot]);
    await Promise.all([this.#switch.shows(/ready/), machine.shows(/booted/)]);
    const cable = `ip link add ${name} type veth peer name eth0 netns ${machine.pid}; ip link set ${name} master switch up`;
    execFileSync("nsenter", [...this.#enter.slice(1), "sh", "-ec", cable]);
    machine.type(`${address}\n`);
    await machine.shows(/Server listening/);
    const commands = () =>
      liveProcesses.descendants([machine.pid]).flatMap(({ pid }) => liveProcesses.describe(pid) ?? []);
    const host = { address, root, machine, commands };
    this.hosts.push(host);
    return host;
  }

  /** Runs a command on the client. */
  run(...command: string[]): Promise<Outcome> {
    const workers = this.hosts.map(({ address }) => address).join(" ");
    const env = { CHIPMUX_CACHE_DIR: `${installation}/cache`, GCLOUD_SSH: this.ssh, GCLOUD_WORKERS: workers };
    return this.#client.spawn([...this.#enter, ...command], { env }).finish();
  }

  chipmux(...args: string[]): Promise<Outcome> {
    return this.run(...CHIPMUX, ...args);
  }

  /** Runs a script on a host. */
  on({ address }: SshHost, script: string): Promise<Outcome> {
    return this.run(...this.ssh.split(" "), address, script);
  }

  /** The background ssh processes on the client. */
  tunnels() {
    return this.#client.processes().filter(({ command }) => command.includes(":127.0.0.1:8265"));
  }

  #configure(tree: Tree, name: string, address: string, extra: Record<string, string>): void {
    const env = {
      PATH: `${peer("ray", "bin")}:/usr/sbin:/usr/bin:/bin`,
      CHIPMUX_ROOT: "/mnt",
      HOST_ADDRESS: address,
      PYTHONPATH: resolve("test/interop/probes/ssh_host"),
      PYTHONDONTWRITEBYTECODE: "1",
      PIP_NO_INDEX: "1",
      TPU_SKIP_MDS_QUERY: "1",
      GRPC_DNS_RESOLVER: "native",
      // Every host would take the whole machine's memory and cores for its own.
      RAY_memory_monitor_refresh_ms: "0",
      RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES: "80000000",
      RAY_enable_worker_prestart: "0",
      ...extra,
    };
    tree.folder("/home");
    tree.file("/etc/passwd", "root:*:0:0::/mnt/home:/bin/sh\nsshd:*:99:99::/:/bin/false\n");
    tree.file("/etc/hosts", `127.0.0.1 localhost\n${address} ${name}\n`);
    tree.file("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n");
    const variables = Object.entries(env).map(([variable, value]) => `"${variable}=${value}"`);
    const settings = [`HostKey ${this.#key}`, `AuthorizedKeysFile ${this.#key}.pub`, "StrictModes no", "PidFile none"];
    tree.file(
      "/etc/sshd_config",
      `${[...settings, `ListenAddress ${address}`, `SetEnv ${variables.join(" ")}`].join("\n")}\n`,
    );
  }
}
