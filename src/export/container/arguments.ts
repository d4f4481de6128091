import { basename } from "node:path";
import { ownUid } from "../../host/users.js";
import type { ContainerNeeds, ContainerPath } from "./needs.js";

export interface EngineTraits {
  /** The host's group numbers mean nothing in its user namespace, so the container keeps its starter's groups. */
  rootlessPodman?: boolean;
}

export function engineTraits(program: string): EngineTraits {
  return { rootlessPodman: basename(program) === "podman" && ownUid() !== 0 };
}

/** For `docker run` or `podman run`. Each option is one word, so that a list that is split wrongly fails loudly. */
export function containerArguments(needs: ContainerNeeds, { rootlessPodman }: EngineTraits = {}): string[] {
  const { nodes, mounts, groups, cpus, env } = needs;
  return [
    ...nodes.map(deviceArgument),
    ...mounts.map(mountArgument),
    ...(needs.locksMemory ? ["--ulimit=memlock=-1:-1"] : []),
    ...(rootlessPodman && groups.length > 0 ? ["keep-groups"] : groups).map((group) => `--group-add=${group}`),
    ...(needs.hostNetwork ? ["--network=host"] : []),
    ...(cpus ? [`--cpuset-cpus=${cpus.join(",")}`] : []),
    ...Object.entries(env).map(([name, value]) => `--env=${name}=${value}`),
  ];
}

function deviceArgument({ hostPath, containerPath }: ContainerPath): string {
  return hostPath === containerPath ? `--device=${hostPath}` : `--device=${hostPath}:${containerPath}`;
}

/** The engines read this option as a line of CSV. Unlike `--volume`, it takes any path and creates no folder. */
export function mountArgument({ hostPath, containerPath, readOnly }: ContainerNeeds["mounts"][number]): string {
  const fields = ["type=bind", `source=${hostPath}`, `target=${containerPath}`, ...(readOnly ? ["readonly"] : [])];
  return `--mount=${fields.map((field) => (/[",\n]/.test(field) ? `"${field.replaceAll('"', '""')}"` : field)).join(",")}`;
}
