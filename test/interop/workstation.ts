import { spawnSync } from "node:child_process";
import { basename } from "node:path";
import { expect, onTestFinished } from "vitest";
import type { TestHost } from "../support/host.js";
import { peer } from "./peers.js";

const NAMESPACES = ["--net", "--mount", "--propagation=private", "--cgroup", "--pid", "--fork", "--mount-proc"];

/**
 * A bash with only loopback, where a real cron and a user's real systemd can be started, and see nothing of this
 * machine's own. It needs root.
 */
export function withServices(host: TestHost): string[] {
  const services = peer("services", ".");
  const [home, group] = [`${host.root}/home`, `/sys/fs/cgroup/${basename(host.root)}`];
  const cgroups = "mount -t tmpfs private /sys/fs/cgroup; mount -t cgroup2 private /sys/fs/cgroup";
  host.tree.file("/etc/passwd", `root:x:0:0::${home}:/bin/sh\n`);
  const script = `ip link set lo up
    for folder in /run /var/spool /etc/cron.d; do mount -t tmpfs private $folder; done
    if [ -e /etc/crontab ]; then mount --bind /dev/null /etc/crontab; fi
    mount --bind ${host.root}/etc/passwd /etc/passwd
    mkdir -p /run/systemd/system /run/user/0 /var/spool/cron/crontabs
    ${cgroups}; mkdir ${group}
    export SERVICES=${services} GROUP=${group} XDG_RUNTIME_DIR=/run/user/0 XDG_STATE_HOME=
    export PATH="$PATH:$SERVICES/bin:$SERVICES/usr/bin" LD_LIBRARY_PATH=$SERVICES/usr/lib/x86_64-linux-gnu/systemd
    exec bash`;
  onTestFinished(async () => {
    await host.killEverything();
    const removal = ["--mount", "--cgroup", "sh", "-ec", `${cgroups}; find ${group} -depth -type d -delete`];
    // A cgroup cannot be removed until the kernel has finished with its last process.
    await expect.poll(() => spawnSync("unshare", removal).status).toBe(0);
  });
  // The end of the PID namespace also ends what cron has started, which has no variable of the test's.
  return ["unshare", ...NAMESPACES, "--kill-child", "sh", "-ec", script];
}

/** Runs every line of the crontab now, rather than at its time. */
export const startCron = `crontab -l | sed -E 's/^(\\S+ ){5}/@reboot /' | crontab -; env -i $SERVICES/usr/sbin/cron`;

export const startSystemd = `
  (echo 0 > $GROUP/cgroup.procs
   export PATH=/usr/bin:/bin SYSTEMD_UNIT_PATH=~/.config/systemd/user:$SERVICES/usr/lib/systemd/user
   exec $SERVICES/lib/systemd/systemd --user) < /dev/null &
  until systemctl --user is-system-running; do sleep 0.1; done`;
