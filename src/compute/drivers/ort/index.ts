import { availableParallelism } from "node:os";
import { packagePath } from "../../../common/package.js";
import type { Environment, Host } from "../../../host/host.js";
import { Machine } from "../../../host/machine.js";
import { cpu } from "../../../vendors/cpu/index.js";
import { cpuQuota } from "../../../vendors/cpu/quota.js";
import type { VendorDevice } from "../../../vendors/vendor.js";
import { NUMERIC_DTYPES } from "../../array/dtype.js";
import type { Driver } from "../../driver.js";
import { plainPages } from "../host-memory.js";
import { Ort } from "./api.js";
import { Arena } from "./arena.js";
import { BufferPool } from "./buffers.js";
import { ortLibraryPath } from "./library.js";
import { loadModel } from "./model.js";
import { OrtTensors } from "./tensors.js";

let loaded: { ort: Ort; arena: Arena } | undefined;

/** The CPU, through the ONNX Runtime that ships in this package. */
export const ortDriver: Driver = {
  kind: cpu.kind,
  needsNoLease: true,
  open({ env }) {
    loaded ??= load(env);
    const { ort, arena } = loaded;
    const pool = new BufferPool(ort, arena);
    return {
      runtime: `ONNX Runtime ${ort.version}`,
      // One of libuv's threads is left for files and DNS.
      concurrency: Math.min(64, Math.max(1, (Number.parseInt(env.UV_THREADPOOL_SIZE ?? "", 10) || 4) - 1)),
      pinned: {
        dtypes: NUMERIC_DTYPES,
        access: "shared",
        outputAccess: "shared",
        allocate: (spec) => plainPages(spec, "shared"),
      },
      models: { formats: ["onnx"], load: (source, { threads }) => loadModel(ort, pool, source, threads) },
      tensors: new OrtTensors(ort, pool),
      close(onClosed) {
        pool.rest();
        onClosed();
      },
    };
  },
};

function load(env: Environment): { ort: Ort; arena: Arena } {
  const ort = new Ort(packagePath(ortLibraryPath(process.arch)), threadCount(env));
  return { ort, arena: new Arena(ort) };
}

/** Left to itself, ONNX Runtime binds a thread to every core of the host, those of other people's leases too. */
export function threadCount(env: Environment, realHost: Host = new Machine({})): number {
  const realCores = (cpu.discover(realHost) as VendorDevice[]).filter(({ unusable }) => !unusable);
  const asked = Number.parseInt(env.OMP_NUM_THREADS ?? "", 10);
  const limits = [availableParallelism(), realCores.length, cpuQuota(realHost), asked];
  return Math.min(...limits.filter((limit) => limit >= 1));
}
