import { closeSync, openSync, readSync } from "node:fs";
import { orUndefined } from "../common/errors.js";
import type { Listener } from "./host.js";
import { liveProcesses } from "./processes.js";

const LISTENING = "0A";
const PAGE_BYTES = 4096;

/** How to reach a socket, by the address that it is bound to as the kernel prints it. Others are not on loopback. */
const LOOPBACK: Record<string, string> = {
  "00000000": "127.0.0.1",
  "0100007F": "127.0.0.1",
  "00000000000000000000000000000000": "127.0.0.1",
  "0000000000000000FFFF00000100007F": "127.0.0.1",
  "00000000000000000000000001000000": "[::1]",
};

/** See `Host.listeners`. Only this network namespace is seen, which is also all that can be reached. */
export function findListeners(ports: readonly number[], pids: readonly number[]): Listener[] {
  const sockets = ["tcp", "tcp6"].flatMap(listeningRows).flatMap(([, local = "", , , , , , uid, , inode]) => {
    const [bound = "", hexPort = ""] = local.split(":");
    const [address, port] = [LOOPBACK[bound], Number.parseInt(hexPort, 16)];
    return address && ports.includes(port) ? { address, port, uid: Number(uid), link: `socket:[${inode}]` } : [];
  });
  if (sockets.length === 0) return [];
  const { openers } = liveProcesses.openFiles(new Set(sockets.map(({ link }) => link)), pids);
  return sockets.map(({ link, ...socket }) => ({ ...socket, pids: openers.get(link)?.map(({ pid }) => pid) ?? [] }));
}

/** Listeners come first in the table, so the connections of a busy host, which run to megabytes, are not read. */
function listeningRows(table: string): string[][] {
  const fd = orUndefined(() => openSync(`/proc/net/${table}`, "r"));
  if (fd === undefined) return [];
  const page = Buffer.allocUnsafe(PAGE_BYTES);
  try {
    for (let text = ""; ; ) {
      const bytes = readSync(fd, page);
      text += page.toString("latin1", 0, bytes);
      const rows = text
        .split("\n")
        .slice(1, -1)
        .map((line) => line.trim().split(/ +/));
      const listening = rows.filter(([, , , state]) => state === LISTENING);
      if (bytes === 0 || listening.length < rows.length) return listening;
    }
  } finally {
    closeSync(fd);
  }
}
