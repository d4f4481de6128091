import { existsSync, rmSync } from "node:fs";
import { expect, test } from "vitest";
import { TPU_ENV_FILES } from "../../src/vendors/tpu/identity.js";
import { expectRefusal } from "../support/host.js";
import type { Outcome } from "../support/process.js";
import { type SshHost, SshNetwork } from "./ssh-hosts.js";

const RANK = ["sh", "-c", 'echo "$CHIPMUX_RANK $(hostname) $HOME $CHIPMUX_DEVICES"'];

function succeeded({ code, stdout, stderr }: Outcome): string {
  expect(code, stderr).toBe(0);
  return stdout;
}

const find = (host: SshHost, pattern: RegExp) => host.commands().filter(({ command }) => pattern.test(command));
/** All that runs there but the host itself. */
const extras = (host: SshHost) =>
  host
    .commands()
    .filter(({ command }) => !/sshd/.test(command))
    .map(({ command }) => command);
const startedOf = (outcome: Outcome) =>
  JSON.parse(succeeded(outcome)).slices[0].hosts.map(({ started }: { started: boolean }) => started);

test("up makes a cluster of plain hosts over ssh and mends it, and down stops only that", async () => {
  const network = new SshNetwork();
  const [first, second] = [await network.addHost("v4-16", 0), await network.addHost("v4-16", 1)];
  await network.on(second, "setsid bash -c 'exec -a raylet sleep 600' >/dev/null 2>&1 &");
  const up = () =>
    network.chipmux("slice", "up", "--json", "--ssh", network.ssh, "--hosts", `${second.address}, ${first.address}`);
  expect(startedOf(await up())).toEqual([true, true]);

  // The dashboard wants the token, which is on no command line, and answers only on the head's loopback.
  const ask = (host: SshHost, address: string) =>
    network.on(host, `python3 -c 'import urllib.request as r; r.urlopen("http://${address}:8265/api/jobs/")'`);
  expect((await ask(first, "127.0.0.1")).stderr).toContain("401");
  expect((await ask(second, first.address)).stderr).toContain("Connection refused");
  const token = succeeded(await network.on(second, "cat /mnt/tmp/chipmux-0/ray/token"));
  expect(network.hosts.flatMap((host) => find(host, new RegExp(token)))).toEqual([]);

  const raylets = () => network.hosts.flatMap((host) => find(host, /^\S+\/raylet /)).map(({ pid }) => pid);
  const before = raylets();
  expect(startedOf(await up())).toEqual([false, false]);
  expect(raylets()).toEqual(before);
  // Ray takes TERM for a clean exit, and leaves `ray start` running without its raylet.
  process.kill(before.at(-1) as number, "SIGTERM");
  await expect.poll(raylets).toHaveLength(before.length - 1);
  expect(startedOf(await up())).toEqual([false, true]);

  for (const { pid } of network.tunnels()) process.kill(pid, "SIGKILL");
  const output = succeeded(await network.chipmux("slice", "run", "--type", "v4-16", "--", ...RANK));
  expect(output).toContain("0 host10 /mnt/home tpu:0,tpu:1,tpu:2,tpu:3");
  expect(output).toContain("1 host11 /mnt/home tpu:0,tpu:1,tpu:2,tpu:3");
  expect(network.tunnels()).toHaveLength(1);

  expect(succeeded(await network.chipmux("slice", "down"))).toContain("Stopped Ray on 2 hosts");
  await expect.poll(() => network.hosts.map(extras)).toEqual([[], ["raylet 600"]]);
  await expect.poll(() => network.tunnels()).toEqual([]);
  expect(existsSync(`${second.root}/tmp/chipmux-0/ray`)).toBe(false);
  expect(succeeded(await network.chipmux("slice", "down"))).toContain("No cluster is up");
});

test("up goes through gcloud, for hosts that do not know their place, and down survives their loss", async () => {
  const network = new SshNetwork();
  const [first, second] = [await network.addHost("v4-16", 0), await network.addHost("v4-16", 1)];
  for (const { root } of network.hosts) rmSync(root + TPU_ENV_FILES[0]);
  expectRefusal(await network.chipmux("slice", "up", "--tpu", "other"), 1, /'other' was not found/);
  const outcome = await network.chipmux("slice", "up", "--tpu", "trainer", "--zone", "test-zone-a");
  expect(succeeded(outcome)).toContain("trainer: v4-16 on 2 hosts, 2 started now");
  expect(succeeded(await network.chipmux("slice", "ls"))).toMatch(/trainer .*complete/);

  first.machine.child.kill("SIGKILL");
  await first.machine.done;
  const down = await network.chipmux("slice", "down");
  expectRefusal(down, 1, /the head was not stopped: trainer worker 0: [\s\S]*--forget/);
  expect(down.stderr).not.toContain("trainer worker 1");
  await expect.poll(() => extras(second)).toEqual([]);
  succeeded(await network.chipmux("slice", "down", "--forget"));
  expect(succeeded(await network.chipmux("slice", "down"))).toContain("No cluster is up");
});

test("what is wrong with a host is named, before anything starts", async () => {
  const network = new SshNetwork();
  const good = await network.addHost("v4-16", 0, { TPU_WORKER_HOSTNAMES: "WARNING: could not determine them" });
  const bare = await network.addHost("v4-16", 1, { PATH: "/usr/bin:/bin" });
  const up = (...hosts: string[]) => network.chipmux("slice", "up", "--ssh", network.ssh, "--hosts", hosts.join());
  const alone = await up(good.address);
  expectRefusal(alone, 2, /v4-16 of 2 hosts, whose worker 1 was not named/);
  expect(alone.stderr).toMatch(/warning: 192.0.2.10: TPU_WORKER_HOSTNAMES=WARNING.* is not a list of hosts/);
  expectRefusal(await up(good.address, bare.address), 1, /192.0.2.11: ray\[default\]\S+ could not be installed/);
  expectRefusal(await up(good.address, `nobody@${bare.address}`), 1, /nobody@192.0.2.11: .*Permission denied/);
  await expect.poll(() => network.hosts.map(extras)).toEqual([[], []]);
  expect(succeeded(await network.chipmux("slice", "down"))).toContain("No cluster is up");
});
