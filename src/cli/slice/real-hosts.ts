import { groupBy } from "../../common/collections.js";
import { usageError } from "../../common/errors.js";
import { plural, splitList } from "../../common/text.js";
import { describeTpu } from "../../slice/bootstrap/gcloud.js";
import { sshRemote } from "../../slice/bootstrap/remote.js";
import type { HostGroup } from "../../slice/bootstrap/slices.js";
import { startOnHosts } from "../../slice/bootstrap/up.js";
import { shapeOf } from "../../slice/shape.js";
import type { Values } from "../command.js";
import { print, printJson, say } from "../output.js";

export const HOST_FLAGS = {
  tpu: { value: "NAME,...", isList: true, help: "these Cloud TPUs, through gcloud" },
  zone: { value: "ZONE", help: "with --tpu; the default is gcloud's" },
  project: { value: "ID", help: "with --tpu; the default is gcloud's" },
  "internal-ip": { help: "with --tpu, log in by internal addresses" },
  "tunnel-through-iap": { help: "with --tpu, log in through Identity-Aware Proxy" },
  hosts: { value: "HOST,...", isList: true, help: "these hosts, through ssh, one slice after another" },
  type: { value: "TYPE", help: "with --hosts, for hosts that do not know theirs; list them in worker order" },
  head: { value: "HOST", help: "put Ray's head on this ssh host, instead of on worker 0" },
  ssh: { value: "COMMAND", help: "for --hosts and --head, such as 'ssh -i key'" },
} as const;

type HostValues = Values<typeof HOST_FLAGS> & { python?: string; json?: boolean };

export async function upOnHosts(values: HostValues): Promise<number> {
  const { head, workers } = await startOnHosts({
    groups: await namedGroups(values),
    head: values.head === undefined ? undefined : sshRemote(values.head.trim(), values.ssh),
    python: values.python,
    say,
  });
  const slices = [...groupBy(workers, ({ identity }) => identity.sliceName)].map(([name, members]) => ({
    name,
    type: members[0]?.identity.type,
    hosts: members.map(({ remote, address, started }) => ({ name: remote.name, address, started })),
  }));
  if (values.json) {
    printJson({ schema: 1, simulated: false, head: head.address, ray: head.versions.ray, slices });
    return 0;
  }
  for (const { name, type, hosts } of slices)
    print(
      `${name}: ${type} on ${plural(hosts.length, "host")}, ${hosts.filter(({ started }) => started).length} started now`,
    );
  print(`Ray ${head.versions.ray} is up. Try: chipmux slice run --type ${slices[0]?.type} -- chipmux ls`);
  return 0;
}

async function namedGroups(values: HostValues): Promise<HostGroup[]> {
  const { tpu, hosts, zone, project, ssh } = values;
  const names = [...new Set(splitList(tpu ?? hosts))];
  if (names.length === 0) throw usageError(`${tpu === undefined ? "--hosts" : "--tpu"} is empty`, "Name at least one.");
  if (tpu === undefined) {
    if (values.type !== undefined) shapeOf(values.type);
    return [{ remotes: names.map((name) => sshRemote(name, ssh)), type: values.type }];
  }
  const options = { zone, project, internalIp: values["internal-ip"], tunnelThroughIap: values["tunnel-through-iap"] };
  return Promise.all(names.map((name) => describeTpu(name, options)));
}
