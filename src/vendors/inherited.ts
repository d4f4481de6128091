import * as v from "valibot";
import { orUndefined } from "../common/errors.js";
import type { Environment } from "../host/host.js";
import type { Attachment } from "./vendor.js";

// A scheduler assigns devices through the same variables that a lease sets, and a hold leaves its values in a shell.
// So a lease saves the values that it replaces, and later requests go by those.

const SAVED_PREFIX = "CHIPMUX_INHERITED_";
/** Slurm, PBS, NQSV, LSF, Grid Engine, Flux and Ray all name their jobs so. */
const SCHEDULERS_JOB = /^(?!CHIPMUX_).*(JOB|STEP)_?ID$/;

const variables = v.record(v.string(), v.string());
const savedSchema = v.object({ before: variables, after: variables, job: v.string() });

/** The variables with which one kind's runtime is told its devices. */
export class SelectionVariables {
  readonly #savedIn: string;
  readonly #names: readonly string[];

  constructor(kind: string, names: readonly string[]) {
    this.#savedIn = SAVED_PREFIX + kind.toUpperCase();
    this.#names = names;
  }

  /** Their values as a scheduler or the user has set them, and what a message should call each. */
  inherited(env: Environment): { values: Environment; describe(name: string): string } {
    const current = this.#valuesIn(env);
    const saved = orUndefined(() => v.parse(savedSchema, JSON.parse(env[this.#savedIn] ?? "")));
    // The scheduler's job must be the same, since a new one may be given the same numbers by chance. A variable that has
    // been unset since still counts as ours, so that unsetting it gives back only what the scheduler had assigned.
    const areOurs =
      saved?.job === schedulersJob(env) &&
      Object.entries(current).every(([name, value]) => saved.after[name] === value);
    if (!areOurs) return { values: current, describe: (name) => name };
    return { values: saved.before, describe: (name) => `${name} as saved in ${this.#savedIn}` };
  }

  /** Under isolation nothing is saved: the old numbers would mean other devices there, and those are out of reach. */
  saveIn(attachment: Attachment, env: Environment, isolated: boolean): Attachment {
    if (isolated) return { ...attachment, unset: [...(attachment.unset ?? []), this.#savedIn] };
    const saved = {
      before: this.inherited(env).values,
      after: this.#valuesIn(attachment.env),
      job: schedulersJob(env),
    };
    return { ...attachment, env: { ...attachment.env, [this.#savedIn]: JSON.stringify(saved) } };
  }

  #valuesIn(env: Environment): Environment {
    return Object.fromEntries(this.#names.flatMap((name) => (env[name] === undefined ? [] : [[name, env[name]]])));
  }
}

/** For choosing a device to open in this very process, whose runtimes obey the variables whoever has set them. */
export function withoutSavedSelections(env: Environment): Environment {
  return Object.fromEntries(Object.entries(env).filter(([name]) => !name.startsWith(SAVED_PREFIX)));
}

function schedulersJob(env: Environment): string {
  const names = Object.keys(env).filter((name) => SCHEDULERS_JOB.test(name));
  return names
    .sort()
    .flatMap((name) => env[name] ?? [])
    .join();
}
