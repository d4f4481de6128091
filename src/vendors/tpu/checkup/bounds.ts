import { product } from "../../../common/collections.js";
import { plural } from "../../../common/text.js";
import type { Environment } from "../../../host/host.js";
import { type Check, type Finding, fail, pass, warn } from "../../checkup.js";
import type { Chip } from "../discover.js";
import { blockBounds, parseSides } from "../shapes.js";
import { parseHosts } from "../slice-settings.js";
import { LET_CHIPMUX_SET, selectedChips, selections } from "./selection.js";

/** In each, the newer name wins. */
const CHIP_BOUNDS = ["TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS"];
const PROCESS_BOUNDS = ["TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS"];
/** TorchTPU adds a fourth side, for cores. */
const WELL_FORMED = /^[1-9]\d*(,[1-9]\d*){2,3}$/;

function firstSet(env: Environment, names: string[]) {
  const variable = names.find((name) => env[name]);
  const text = env[variable ?? ""] ?? "";
  return variable ? { variable, text, count: product(parseSides(text)?.slice(0, 3) ?? []) } : undefined;
}

export const chipBoundsOf = (env: Environment) => firstSet(env, CHIP_BOUNDS);
export const processBoundsOf = (env: Environment) => firstSet(env, PROCESS_BOUNDS);

function malformed(env: Environment): Finding | undefined {
  const variable = [...CHIP_BOUNDS, ...PROCESS_BOUNDS].find((name) => env[name] && !WELL_FORMED.test(env[name]));
  if (variable === undefined) return undefined;
  const sides = parseSides(env[variable]);
  return fail(
    `${variable}=${env[variable]} is not three numbers with commas between them`,
    sides ? `export ${variable}=${[...sides, 1].slice(0, 3).join(",")}` : `unset ${variable}`,
  );
}

/** Several processes on a host must be told where the others are. */
function withoutPeers(env: Environment, hosts: number): Finding | undefined {
  const processes = processBoundsOf(env);
  const addresses = parseHosts(env.TPU_PROCESS_ADDRESSES)?.length ?? 0;
  if (processes?.variable !== "TPU_PROCESS_BOUNDS" || processes.count <= Math.max(hosts, addresses)) return undefined;
  const summary = `TPU_PROCESS_BOUNDS=${processes.text} makes a program wait for ${processes.count} processes, but TPU_PROCESS_ADDRESSES lists ${addresses}`;
  return { ...fail(summary, `export TPU_PROCESS_BOUNDS=1,1,1\n${LET_CHIPMUX_SET}`), outcome: "waits" };
}

export const boundsCheck: Check<Chip> = {
  id: "env.tpu-bounds",
  after: ["tpu.driver", "tpu.nodes", "env.tpu-selection"],
  run(exam) {
    const { env } = exam.host;
    const problem = malformed(env) ?? withoutPeers(env, exam.slice?.hosts ?? 1);
    const chips = selectedChips(exam);
    if (problem || !chips[0]) return problem;

    const bounds = chipBoundsOf(env);
    const expected = bounds?.count ?? exam.all.length;
    const isSelected = selections(exam).length > 0;
    // Given no selection, libtpu takes as many chips as the bounds ask for.
    if (expected === chips.length || (expected < chips.length && !isSelected))
      return bounds && pass(`${bounds.variable}=${bounds.text} fits ${plural(chips.length, "chip")}`);

    const asks = bounds ? `${bounds.variable}=${bounds.text} asks` : "With no bounds set, libtpu asks";
    const summary = `${asks} for ${plural(expected, "chip")}, but a program would see ${chips.length}`;
    const fitting = blockBounds(chips[0].generation, chips.length);
    const fix = `export TPU_CHIPS_PER_PROCESS_BOUNDS=${fitting} TPU_PROCESS_BOUNDS=1,1,1\n${LET_CHIPMUX_SET}`;
    if (chips.length > 1 || !isSelected) return fail(summary, fix);
    // A recent libtpu sets the bounds for a single selected chip by itself.
    return bounds?.variable === "TPU_CHIPS_PER_PROCESS_BOUNDS" ? warn(summary, fix) : undefined;
  },
};
