import { shellQuote } from "../../../common/text.js";
import type { Check } from "../../checkup.js";
import type { Chip } from "../discover.js";
import { TPU_ENV_FILES } from "../identity.js";
import { parseTpuEnv } from "../tpu-env.js";

/** The disk types that a generation takes: for writing on one host, and for reading on many. */
function diskTypes({ generation }: Chip) {
  if (generation.usualDriver === "accel") return { single: "pd-balanced", shared: "pd-balanced" };
  const single = ["v5e", "v5p"].includes(generation.name) ? "pd-balanced" : "hyperdisk-balanced";
  return { single, shared: "hyperdisk-ml" };
}

/** The Cloud TPU API does not serve these, so they are plain Compute Engine instances. */
const INSTANCES = ["tpu7x", "8i", "8t"];

export const storageAdvice: Check<Chip> = {
  id: "storage.advice",
  run({ host, all, slice }) {
    const chip = all[0] as Chip;
    const { values } = parseTpuEnv(TPU_ENV_FILES.map((path) => host.read(path) ?? "").join("\n"));
    const stated = (key: string, variable: string) =>
      shellQuote(values.get(key) ?? "").replace(/^''$/, `"$${variable}"`);
    const [zone, name] = [`--zone=${stated("ZONE", "ZONE")}`, stated("NODE_ID", "TPU_NAME")];
    const isShared = (slice?.hosts ?? 1) > 1;
    const type = diskTypes(chip)[isShared ? "shared" : "single"];
    const attach = INSTANCES.includes(chip.generation.name)
      ? `gcloud compute instances attach-disk ${name} ${zone} --disk=data --device-name=data --mode=${isShared ? "ro" : "rw"}`
      : `gcloud alpha compute tpus tpu-vm attach-disk ${name} ${zone} --disk=data --mode=read-${isShared ? "only" : "write"}`;
    const share = [
      "# Attach it to one ordinary VM, format and fill it there, and detach it.",
      ...(type === "hyperdisk-ml" ? [`gcloud compute disks update data ${zone} --access-mode=READ_ONLY_MANY`] : []),
    ];
    return {
      status: "pass",
      summary: isShared
        ? `On this ${chip.model} slice, data suits a read-only ${type} disk or Cloud Storage. Every host writes checkpoints, so they need Cloud Storage, Filestore or Lustre`
        : `On this ${chip.model} host, data and checkpoints suit a ${type} disk. Copy what must outlive it to Cloud Storage`,
      fix: [
        `gcloud compute disks create data ${zone} --type=${type} --size=500GB`,
        ...(isShared ? share : []),
        attach,
      ].join("\n"),
    };
  },
};
