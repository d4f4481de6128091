import { ChipmuxError, usageError } from "../common/errors.js";
import { listChoices } from "../common/text.js";
import { parseAcceleratorType } from "../vendors/tpu/accelerator-type.js";
import { GENERATIONS, type Generation } from "../vendors/tpu/generations.js";
import { TPU_ENV_FILES } from "../vendors/tpu/identity.js";
import { addGpus, H100, RTX_4090 } from "./cuda-host.js";
import { addAries, addRegulus } from "./mblt-host.js";
import { addChips, addCloudDevices, addLookAlikes, identitySettings, writeTpuEnv } from "./tpu-host.js";
import type { Tree } from "./tree.js";
import { addCards } from "./ve-host.js";

export interface Profile {
  summary: string;
  build(tree: Tree): void;
  /** The host's place in its slice, under the names of `tpu-env`. */
  identity?: Record<string, string>;
}

function tpuHost(typeName: string, workerId = 0): Profile {
  const type = parseAcceleratorType(typeName);
  if (workerId >= type.hosts)
    throw usageError(`${type.type} has no worker ${workerId}`, `Its last is ${type.hosts - 1}.`);
  const identity = identitySettings(type, workerId);
  const place = type.hosts > 1 ? `, as worker ${workerId} of the ${type.hosts} in a ${type.type}` : "";
  return {
    summary: `${type.chipsPerHost} × ${type.generation.model}${place}`,
    identity,
    build(tree) {
      addCloudDevices(tree);
      addChips(tree, type.generation, type.chipsPerHost);
      writeTpuEnv(tree, identity);
    },
  };
}

function generation(name: string): Generation {
  return GENERATIONS.find((candidate) => candidate.name === name) as Generation;
}

const NAMED: Record<string, (workerId?: number) => Profile> = {
  "7x": () => tpuHost("tpu7x-8"),
  "8i": () => ({ summary: "4 × TPU 8i", build: (tree) => addChips(tree, generation("8i"), 4) }),
  "8t": () => ({ summary: "4 × TPU 8t", build: (tree) => addChips(tree, generation("8t"), 4) }),
  slice: (workerId = 1) => tpuHost("v6e-16", workerId),
  h100: () => ({ summary: "8 × NVIDIA H100", build: (tree) => addGpus(tree, H100, 8) }),
  rtx4090: () => ({ summary: "2 × NVIDIA GeForce RTX 4090", build: (tree) => addGpus(tree, RTX_4090, 2) }),
  ve: () => ({
    summary: "4 × NEC VE10B, one partitioned, with slots out of order",
    build: (tree) => addCards(tree, [{ slot: 2 }, { slot: 0 }, { slot: 1 }, { slot: 3, partitioned: true }]),
  }),
  ve3: () => ({
    summary: "2 × NEC VE30",
    build: (tree) =>
      addCards(
        tree,
        [0, 1].map((slot) => ({ slot, generation: 3 })),
      ),
  }),
  aries: () => ({ summary: "a Mobilint MLA400: 4 × ARIES", build: (tree) => addAries(tree, 4) }),
  regulus: () => ({ summary: "a Mobilint REGULUS board, with a second NPU over USB", build: addRegulus }),
  mixed: () => ({
    summary: "4 × TPU v5e, 2 × VE10B, 2 × ARIES, and devices that only look like TPUs",
    identity: tpuHost("v5e-4").identity,
    build(tree) {
      tpuHost("v5e-4").build(tree);
      addLookAlikes(tree);
      addCards(tree, [{ slot: 0 }, { slot: 1 }]);
      addAries(tree, 2);
    },
  }),
  broken: () => ({
    summary: "missing drivers, nodes and permissions, an offline VE, a stale lock and a garbled tpu-env",
    build(tree) {
      addChips(tree, generation("v6e"), 4, { unbound: 1, nodeMissing: 2, noPermission: 3 });
      tree.file(TPU_ENV_FILES[0], "ACCELERATOR_TYPE: 'v6e-4'\nWORKER_ID: '0\n<html>\n");
      tree.file("/tmp/libtpu_lockfile", "", 0o600);
      addCards(tree, [{ slot: 0, offline: true }]);
      addAries(tree, 1, { driver: false });
    },
  }),
  cpu: () => ({ summary: "no accelerator", build: () => {} }),
};

const EXAMPLE_TYPES = ["v6e-8", "v5e-4", "v5p-8", "v4-8"];

/** @param name One of `listProfiles`, or any TPU type. */
export function findProfile(name: string, workerId?: number): Profile {
  const tidied = name.trim().toLowerCase();
  if (Object.hasOwn(NAMED, tidied)) return (NAMED[tidied] as (typeof NAMED)[string])(workerId);
  if (/^\w+-\d[\dx]*(_twisted)?$/.test(tidied)) return tpuHost(tidied, workerId);
  const fix = `Use a capture's path, a TPU type such as v6e-8, or ${listChoices(Object.keys(NAMED))}.`;
  throw new ChipmuxError("BAD_USAGE", `"${name}" is neither a simulated host nor a file`, fix);
}

export function listProfiles(): { name: string; summary: string }[] {
  return [...EXAMPLE_TYPES, ...Object.keys(NAMED)].map((name) => ({ name, summary: findProfile(name).summary }));
}
