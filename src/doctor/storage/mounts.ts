import type { Mount } from "../../common/mount-info.js";

/** By its name alone, since looking at a path on a dead mount would hang. */
export function mountOf(mounts: readonly Mount[], path: string): Mount | undefined {
  const above = mounts.filter((mount) => `${path}/`.startsWith(mount.path.replace(/\/?$/, "/")));
  return above.sort((a, b) => b.path.length - a.path.length)[0];
}

/** It has a server or a daemon behind it, which can die. Desktops and container hosts keep FUSE mounts of their own. */
export function isRemote({ type, path }: Mount): boolean {
  return (
    /^(nfs4?|cifs|smb3|lustre|ceph|glusterfs|fuse|fuse\..*)$/.test(type) &&
    !/^\/(proc|sys|run\/user|var\/lib|snap)\//.test(path)
  );
}

/** Somebody added it to hold data. */
export function isDataMount(mount: Mount): boolean {
  const isDisk = mount.source.startsWith("/dev/") && !mount.source.startsWith("/dev/loop") && mount.root === "/";
  return (isDisk || isRemote(mount)) && !/^\/($|(boot|efi|etc|usr|var|run|snap|media)(\/|$))/.test(mount.path);
}
