import { orUndefined } from "../../../common/errors.js";
import { plural } from "../../../common/text.js";
import { type Check, fail, pass, warn } from "../../checkup.js";
import { parseAcceleratorType, typeName } from "../accelerator-type.js";
import type { Chip } from "../discover.js";
import { malformedVariables } from "../slice-settings.js";
import { processBoundsOf } from "./bounds.js";

const MULTISLICE = ["MEGASCALE_COORDINATOR_ADDRESS", "MEGASCALE_NUM_SLICES", "MEGASCALE_SLICE_ID"];
const PROXIES = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];

export function bothWaysToRun(type = "TYPE"): string {
  return `On every host: chipmux slice run --type ${type} -- COMMAND\nOn this host alone: chipmux run --chips all -- COMMAND`;
}

const identity: Check<Chip> = {
  id: "env.tpu-identity",
  run({ host: { env }, all, slice }) {
    const { generation } = all[0] as Chip;
    const example = generation.types ? typeName(generation.types, all.length) : "TYPE";
    const setType = `export TPU_ACCELERATOR_TYPE=${example}\nOn a larger slice, give that type instead.`;
    // The check of the bounds has better advice for those.
    const malformed = malformedVariables(env).filter(({ name }) => !name.endsWith("_BOUNDS"));
    if (malformed.length > 0) {
      const names = malformed.map(({ name }) => name).join(" ");
      return fail(malformed.map(({ problem }) => problem).join("; "), `unset ${names}\nOr correct what sets it.`);
    }
    if (env.TPU_SKIP_MDS_QUERY && !env.TPU_ACCELERATOR_TYPE) {
      return warn("TPU_SKIP_MDS_QUERY is set without TPU_ACCELERATOR_TYPE, which torch_xla then needs", setType);
    }
    if (!slice) return undefined;
    const { type, hosts = 1, workerId } = slice;
    const stated = orUndefined(() => parseAcceleratorType(type));
    if (stated && stated.generation !== generation)
      return fail(`The TPU type is given as ${type}, but the chips are ${generation.model}`, setType);
    if (workerId !== undefined && workerId >= hosts) {
      return fail(
        `The worker id is given as ${workerId}, but the slice has ${plural(hosts, "host")}`,
        "Set TPU_WORKER_ID to this host's position in TPU_WORKER_HOSTNAMES, from 0.",
      );
    }
    if (env.TPU_SKIP_MDS_QUERY && hosts > 1 && !(env.TPU_WORKER_ID && env.TPU_WORKER_HOSTNAMES)) {
      return fail(
        `TPU_SKIP_MDS_QUERY is set on a ${type} without TPU_WORKER_ID and TPU_WORKER_HOSTNAMES, so the hosts cannot find each other`,
        "Set both, or unset TPU_SKIP_MDS_QUERY",
      );
    }
    return pass(`This is worker ${workerId ?? 0} of a ${type}`);
  },
};

const peers: Check<Chip> = {
  id: "env.tpu-slice",
  after: ["env.tpu-identity"],
  run({ host: { env }, slice }) {
    const hosts = slice?.hosts ?? 1;
    // A rank of `slice run` has company, and a job that chipmux has set apart wants none.
    if (hosts === 1 || env.CHIPMUX_WORLD_SIZE || processBoundsOf(env)?.count === 1) return undefined;
    const proxy = PROXIES.find((name) => env[name] && !env.no_proxy && !env.NO_PROXY);
    const summary = `This is one of the ${hosts} hosts of a ${slice?.type}: a program started only here waits for the others for ever`;
    const remark = proxy ? `\n${proxy} can hang the start too; list the hosts in no_proxy.` : "";
    return { ...warn(summary, bothWaysToRun(slice?.type) + remark), outcome: "waits" };
  },
};

const multislice: Check<Chip> = {
  id: "env.tpu-multislice",
  run({ host: { env } }) {
    const missing = MULTISLICE.filter((name) => !env[name]);
    if (missing.length === MULTISLICE.length || env.CHIPMUX_WORLD_SIZE) return undefined;
    const unset = `unset ${MULTISLICE.filter((name) => env[name]).join(" ")}`;
    if (missing.length > 0)
      return fail(`The multislice variables lack ${missing.join(" and ")}`, `Set them all, or ${unset}`);
    const slices = Number(env.MEGASCALE_NUM_SLICES);
    if (!(Number(env.MEGASCALE_SLICE_ID) < slices)) {
      const summary = `MEGASCALE_SLICE_ID=${env.MEGASCALE_SLICE_ID} is not one of MEGASCALE_NUM_SLICES=${env.MEGASCALE_NUM_SLICES}`;
      return fail(summary, `Count slices from 0, or ${unset}`);
    }
    if (slices === 1) return undefined;
    const summary = `MEGASCALE_NUM_SLICES=${slices} makes a program wait until it has started on every slice`;
    return { ...warn(summary, `To use one slice, ${unset}`), outcome: "waits" };
  },
};

export const SLICE_CHECKS = [identity, peers, multislice];
