import { appendFileSync, closeSync, openSync, rmSync, truncateSync, writeSync } from "node:fs";
import { describe, expect, test } from "vitest";
import type { Diagnosis } from "../../src/index.js";
import { bubblewrap, testWith } from "../support/abilities.js";
import { type Alarm, alarmsOf, matching, Patient } from "../support/doctor.js";
import { CHIPMUX, simulate } from "../support/host.js";

const DISK_BYTES = 64 * 2 ** 20;
const DATA = "/mnt/disks/data";
const SOUND_LINE = `UUID=1234 ${DATA} ext4 discard,defaults,nofail 0 2\n`;

/** A cloud VM with its boot disk mounted. */
class Vm extends Patient {
  constructor(profile = "v6e-4") {
    super(profile);
    this.host.tree.file("/proc/self/mountinfo", "");
    this.attach("sda", "8:0", "boot");
    this.mount("8:0", "/", "ext4", "/dev/sda");
  }

  attach(name = "sdb", number = "8:16", label = "data"): this {
    const { tree, root } = this.host;
    tree.attributes(`/sys/block/${name}`, { dev: number, size: DISK_BYTES / 512, ro: 0 });
    tree.link(`/sys/dev/block/${number}`, `/sys/block/${name}`);
    tree.node(`/dev/${name}`);
    truncateSync(`${root}/dev/${name}`, DISK_BYTES);
    tree.link(`/dev/disk/by-id/google-${label}`, `/dev/${name}`);
    return this;
  }

  mount(number: string, path: string, type: string, source: string, options = "rw"): this {
    const line = `1 1 ${number} / ${path.replaceAll(" ", "\\040")} ${options} shared:1 - ${type} ${source} ${options}\n`;
    appendFileSync(`${this.host.root}/proc/self/mountinfo`, line);
    if (path !== "/") this.host.tree.folder(path);
    return this;
  }

  mountData(options?: string, fstab = SOUND_LINE): this {
    this.host.tree.link("/dev/disk/by-uuid/1234", "/dev/sdb");
    this.host.tree.file("/etc/fstab", fstab);
    return this.mount("8:16", DATA, "ext4", "/dev/sdb", options);
  }

  scribble(position: number): void {
    const fd = openSync(`${this.host.root}/dev/sdb`, "r+");
    writeSync(fd, "x", position);
    closeSync(fd);
  }

  udev(record: string, number = "8:16"): void {
    this.host.tree.file(`/run/udev/data/b${number}`, record);
  }
}

describe("a disk that is attached but not mounted", () => {
  test("is formatted only if it is blank, and is no alarm once mounted", async () => {
    const vm = new Vm().attach();
    const fix = /^sudo mkfs.ext4 .* \/dev\/disk\/by-id\/google-data\nsudo mkdir -p \/mnt\/disks\/data && sudo mount /;
    await vm.expectAlarm(["warn", "storage.unmounted", /google-data \(64 MiB\).*is blank/, fix]);
    await vm.mountData().expectHealthy();
  });

  test.each<[string, (vm: Vm) => void, RegExp, RegExp]>([
    [
      "a file system",
      (vm) => vm.udev("E:ID_FS_USAGE=filesystem\nE:ID_FS_TYPE=xfs\n"),
      /has a file system, xfs/,
      /mount -o discard,defaults/,
    ],
    [
      "an encrypted volume",
      (vm) => vm.udev("E:ID_FS_USAGE=crypto\nE:ID_FS_TYPE=crypto_LUKS\n"),
      /may hold data/,
      /lsblk/,
    ],
    [
      "a partition",
      (vm) => vm.host.tree.attributes("/sys/block/sdb/sdb1", { dev: "8:17" }),
      /may hold data/,
      /\/dev\/sdb1/,
    ],
    ["a mark at its start that udev has not seen", (vm) => vm.scribble(1080), /may hold data/, /lsblk/],
    ["a mark at its end, as RAID leaves", (vm) => vm.scribble(DISK_BYTES - 8192), /may hold data/, /lsblk/],
    ["a node that cannot be read", (vm) => rmSync(`${vm.host.root}/dev/sdb`), /may hold data/, /root can tell/],
    [
      "no write access",
      (vm) => vm.host.tree.attributes("/sys/block/sdb", { ro: 1 }),
      /blank and read-only/,
      /for writing/,
    ],
  ])("with %s gets no advice to format it", async (_title, build, summary, fix) => {
    const vm = new Vm().attach();
    build(vm);
    expect(JSON.stringify(await vm.expectAlarm(["warn", "storage.unmounted", summary, fix]))).not.toMatch(/mkfs/);
  });

  test("is mounted without its journal if it is shared read-only", async () => {
    const vm = new Vm().attach();
    vm.udev("E:ID_FS_USAGE=filesystem\nE:ID_FS_TYPE=ext4\n");
    vm.host.tree.attributes("/sys/block/sdb", { ro: 1 });
    await vm.expectAlarm(["warn", "storage.unmounted", /ext4/, /mount -o ro,noload /]);
    await vm.mountData("ro").expectHealthy();
  });

  test("is in use if it is swap or part of an array, and not ours to judge in a container", async () => {
    const [swap, raid, container] = [new Vm().attach(), new Vm().attach(), new Vm().attach()];
    swap.host.tree.file("/proc/swaps", "Filename Type\n/dev/sdb partition\n");
    raid.host.tree.folder("/sys/block/sdb/holders/md0");
    container.host.tree.file("/.dockerenv", "");
    for (const vm of [swap, raid, container]) await vm.expectHealthy();
  });
});

describe("a mount", () => {
  const replace = /UUID=1234 \/mnt\/disks\/data ext4 defaults,nofail 0 0/;

  test.each<[string, string, Alarm]>([
    [
      "ro",
      SOUND_LINE,
      ["warn", "storage.read-only", /data is mounted read-only/, /dmesg.*remount,rw \/mnt\/disks\/data/],
    ],
    ["rw", `# ${SOUND_LINE}`, ["warn", "storage.fstab", /gone after a restart/, replace]],
    ["rw", `/dev/sdb ${DATA}/ ext4 nofail 0 2\r\n`, ["warn", "storage.fstab", /a name that can change/, replace]],
    ["rw", `UUID=1234\t${DATA} ext4 defaults 0 2`, ["warn", "storage.fstab", /will not boot/, replace]],
  ])("that is %s, with %j in fstab", async (options, fstab, alarm) => {
    await new Vm().attach().mountData(options, fstab).expectAlarm(alarm);
  });

  test("that was lost leaves a folder that fills the boot disk", async () => {
    const vm = new Vm();
    await vm.expectHealthy();
    vm.host.tree.file("/etc/fstab", SOUND_LINE);
    await vm.expectAlarm(["warn", "storage.mount-points", /goes to the boot disk/, /^sudo mount \/mnt\/disks\/data$/]);
  });

  test("whose daemon has died is named, with its path quoted", async () => {
    const vm = new Vm().mount("0:50", "/mnt/my bucket", "fuse.gcsfuse", "runs");
    const only = ["storage.remote"];
    expect((await vm.expectHealthy({ only })).checks).toHaveLength(1);
    rmSync(`${vm.host.root}/mnt/my bucket`, { recursive: true });
    const fix = /^sudo umount --lazy '\/mnt\/my bucket'\ngcsfuse runs '\/mnt\/my bucket'$/;
    await vm.expectAlarm(["fail", "storage.remote", /fuse.gcsfuse mount of runs .* is dead/, fix], { only });
  });
});

describe("a real boot disk", () => {
  /** The host's tree is copied onto a file system of 64 MiB. */
  async function alarmsAfter(script: string) {
    const host = simulate("v6e-4");
    const small = `${host.root}/home/small`;
    const sandbox = ["bwrap", "--dev-bind", "/", "/", "--size", String(DISK_BYTES), "--tmpfs", small];
    const doctor = `cp -a ../sys ../dev small; mkdir -p small/var/log; ${script}; CHIPMUX_ROOT=${small} "$@" doctor --only storage.space --json`;
    const { stdout } = await host.spawn([...sandbox, "sh", "-c", doctor, "sh", ...CHIPMUX]).done;
    return alarmsOf(JSON.parse(stdout) as Diagnosis);
  }

  testWith(bubblewrap)("that is filling names the large logs, and deletes nothing", async () => {
    expect(await alarmsAfter("true")).toEqual([]);
    const low = await alarmsAfter("head -c 60M /dev/zero >small/var/log/syslog");
    expect(low).toMatchObject([
      matching(["warn", "storage.space", /boot disk has only.*\/var\/log\/syslog \(60 MiB\)/, /Rotate them by size/]),
    ]);
    expect(low[0]?.fix).not.toMatch(/\brm\b/);
    expect(await alarmsAfter("cat /dev/zero >small/data")).toMatchObject([{ status: "fail" }]);
  });
});

test.each([
  ["v4-8", /--type=pd-balanced .*\ngcloud alpha compute tpus tpu-vm attach-disk .* --mode=read-write$/],
  ["v6e-4", /--type=hyperdisk-balanced /],
  ["7x", /\ngcloud compute instances attach-disk /],
  ["slice", /--type=hyperdisk-ml .*READ_ONLY_MANY\n.* --mode=read-only$/s],
])("a %s host is told how to add a disk that it takes", async (profile, commands) => {
  const { checks } = await new Patient(profile).diagnose({ only: ["storage.advice"] });
  expect(checks).toMatchObject([
    { status: "pass", summary: expect.stringMatching(/checkpoints/), fix: expect.stringMatching(commands) },
  ]);
});
