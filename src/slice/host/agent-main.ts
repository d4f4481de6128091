import { Socket } from "node:net";
import { createInterface } from "node:readline";
import { pollWithBackoff } from "../../common/async.js";
import { ChipmuxError, toChipmuxError } from "../../common/errors.js";
import { importModule } from "../../common/package.js";
import type { JobEnding } from "../../history/details.js";
import { Machine } from "../../host/machine.js";
import { exitProcess } from "../../host/native.js";
import { isPreempted } from "../../vendors/tpu/metadata.js";
import type { AgentPlan, DoctorPlan, FromAgent, Place, Plan, ToAgent } from "../protocol.js";
import { workerVariables } from "../rank-variables.js";
import { Agent } from "./agent.js";

// The process that python/chipmux/ray/link.py starts on each host, with a socket to the driver as its input.

const EVERY_SECOND = { firstMs: 1000, growth: 1, slowestMs: 1000 };

const link = new Socket({ fd: 0 }).on("error", () => {});
let agent: Agent | undefined;
let silence: NodeJS.Timeout | undefined;

function send(message: FromAgent): Promise<void> {
  return new Promise((resolve) => link.write(`${JSON.stringify(message)}\n`, () => resolve()));
}

function reportFailure(error: unknown): Promise<void> {
  return send({ type: "failed", error: toChipmuxError(error).toJSON() });
}

/** A host that is cut off must stop by itself, since no order can reach it. */
function expectPings({ hostTimeoutMs }: AgentPlan): void {
  silence = setTimeout(() => link.destroy(), hostTimeoutMs);
}

function watchForPreemption(machine: Machine): void {
  pollWithBackoff(EVERY_SECOND, async () => {
    if (!(await isPreempted(machine))) return true;
    await send({ type: "preempted" });
    return false;
  });
}

async function close(ending: JobEnding = { error: "the run's driver has gone, or has fallen silent" }): Promise<void> {
  await agent?.close(ending);
  link.end(() => exitProcess(0));
  if (link.destroyed) exitProcess(0);
}

function prepare(plan: Plan, place: Place): Promise<void> {
  const warn = (warning: string) => send({ type: "note", message: `${place.addresses[place.worker]}: ${warning}` });
  const machine = new Machine(process.env, warn);
  agent = new Agent(machine, plan, place, send);
  expectPings(plan);
  watchForPreemption(machine);
  return agent.prepare();
}

async function examine(plan: DoctorPlan, place: Pick<Place, "worker" | "addresses">): Promise<void> {
  expectPings(plan);
  // From the library, because every run would pay for a doctor in this bundle.
  const { diagnose }: typeof import("../../doctor/diagnose.js") = await importModule("./diagnose.js");
  // A rank's variables, so that the doctor does not warn of a program that is started on this host alone.
  const env = {
    ...process.env,
    ...workerVariables(place, process.env),
    CHIPMUX_WORLD_SIZE: String(place.addresses.length),
  };
  await send({ type: "examined", diagnosis: await diagnose({ ...plan.doctor, env }) });
}

async function obey(order: ToAgent): Promise<void> {
  silence?.refresh();
  switch (order.type) {
    case "prepare":
      return prepare(order.plan, order.place);
    case "examine":
      return examine(order.plan, order.place);
    case "start":
      return agent?.start(order.task, order.coordinator);
    case "notice":
      return agent?.giveNotice();
    case "stop":
      return agent?.stop();
    case "close":
      return close(order.ending);
  }
}

createInterface(link)
  .on("line", (line) => obey(JSON.parse(line)).catch(reportFailure))
  .on("error", () => {});
link.on("close", () => close());

// This is how `chipmux cancel` asks. The agent stays until it is told to go, so as not to be taken for a lost host.
process.on("SIGTERM", () => {
  void reportFailure(new ChipmuxError("LEASE_ENDED", "its lease was cancelled", "See who shares that host."));
  void agent?.close({ cancelled: true });
});
