import { rmSync } from "node:fs";
import { ChipmuxError, toChipmuxError } from "../../common/errors.js";
import { packStandalone } from "../../export/standalone/pack.js";
import { forgetCluster } from "../ray/remembered.js";
import { callHost } from "./call.js";
import { onEvery } from "./every-host.js";
import { type ClusterOnHosts, type KnownHost, privateFolder } from "./remembered.js";
import { Tunnel } from "./tunnel.js";

export interface DownOptions {
  /** Goes on without the head, as when its VM has been deleted. */
  forget?: boolean;
  warn(message: string): void;
}

export async function stopOnHosts({ head, workers }: ClusterOnHosts, { forget, warn }: DownOptions): Promise<void> {
  const archive = await packStandalone({ lean: true });
  const stop = ({ remote }: KnownHost) =>
    callHost(remote, archive, "stop", { headAddress: head.address }).then(() => undefined, toChipmuxError);

  const others = workers.filter(({ address }) => address !== head.address);
  for (const error of await onEvery(others, stop))
    if (error) warn(`${error.message}. If Ray is running there, it ends by itself once the head has gone.`);
  const error = await stop(head);
  if (error && !forget) {
    const fix = "Try again. If that host is gone for good, use `chipmux slice down --forget`.";
    throw new ChipmuxError(error.code, `the head was not stopped: ${error.message}`, fix, { cause: error });
  }
  if (error) warn(`the head was not stopped: ${error.message}`);
  await new Tunnel(privateFolder(), head.remote).close();
  rmSync(privateFolder(), { recursive: true, force: true });
  forgetCluster(process.env);
}
