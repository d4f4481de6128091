import type { Host } from "../../host/host.js";

// Compute Engine's metadata server.

/** An address rather than the server's name, because a DNS look-up cannot be timed out. */
const METADATA_ADDRESS = "169.254.169.254";
const METADATA_TIMEOUT_MS = 1000;

export function mayAskMetadata(host: Host): boolean {
  if (host.env.TPU_SKIP_MDS_QUERY !== undefined) return false;
  if (host.simulated && !host.env.GCE_METADATA_HOST) return false;
  return host.read("/sys/class/dmi/id/product_name") === "Google Compute Engine";
}

export function metadataServer(host: Host): string {
  return host.env.GCE_METADATA_HOST || METADATA_ADDRESS;
}

export function readMetadata(host: Host, key: string): Promise<string | undefined> {
  const url = `http://${metadataServer(host)}/computeMetadata/v1/instance/${key}`;
  return host.fetchText(url, { "Metadata-Flavor": "Google" }, METADATA_TIMEOUT_MS);
}

/** Whether Compute Engine has given notice, after which the host has about 30 s. */
export async function isPreempted(host: Host): Promise<boolean> {
  return mayAskMetadata(host) && (await readMetadata(host, "preempted").catch(() => undefined))?.trim() === "TRUE";
}
