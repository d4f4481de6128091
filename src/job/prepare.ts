import * as v from "valibot";
import { usageError } from "../common/errors.js";
import { validateOptions } from "../common/validate.js";
import type { Machine } from "../host/machine.js";
import { showsUse } from "../lease/idle-watch.js";
import { checkGraceIsAllowed } from "../lease/policy.js";
import { type Request, resolveRequest } from "../lease/request.js";
import type { Isolation } from "./isolate.js";
import { holdTimeLimit, jobTimeLimit, type Limits, limitsOf } from "./limits.js";
import type { JobOptions } from "./options.js";

const MOST_RETRIES = 100;

const chainSchema = v.object({
  after: v.optional(v.array(v.string())),
  retries: v.optional(
    v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(MOST_RETRIES, `must be at most ${MOST_RETRIES}`)),
  ),
});

/** What a job's options come to on this host. */
export interface Prepared {
  request: Request;
  limits: Limits;
  isolation?: Isolation;
}

/** Throws for anything that is wrong with a job's options, before any waiting. */
export async function prepareJob(machine: Machine, options: JobOptions, forHold = false): Promise<Prepared> {
  validateOptions(chainSchema, options);
  const asked = limitsOf(options);
  const request = await resolveRequest(machine, options, { isolated: options.isolate, forHold });
  const limits = { ...asked, timeoutMs: (forHold ? holdTimeLimit : jobTimeLimit)(request, asked.timeoutMs) };
  checkGraceIsAllowed(request.allowance, limits.graceMs);
  checkUseIsVisible(options, request);
  const isolation = options.isolate ? await (await import("./isolate.js")).prepareIsolation(machine) : undefined;
  return { request, limits, isolation };
}

/** Refuses `requireUse` for a kind of device whose use cannot be seen. */
function checkUseIsVisible({ requireUse }: JobOptions, { vendor, candidates }: Request): void {
  if (requireUse === undefined || candidates.some(showsUse)) return;
  throw usageError(
    `a ${vendor.kind} device is never opened, so its use cannot be required`,
    "Leave out --require-use.",
  );
}
