import { toChipmuxError } from "../../../common/errors.js";
import { Uses } from "../../async/lifetime.js";
import type { Steps } from "../../async/steps.js";
import type { Plugin } from "./api/plugin.js";
import type { Pointer } from "./api/struct.js";
import type { Shardings } from "./mesh/sharding.js";
import type { ProgramShardings } from "./signature.js";
import type { Prerequisite } from "./stream.js";

/** The programs for one graph or model. Only a mesh can have more than one. */
export interface Programs {
  readonly uses: Uses;
  programFor(inputs: Shardings): Program;
}

/**
 * One of PJRT's loaded executables, which is compiled when it is first needed. Any device of its kind in the client can
 * run it.
 */
export class Program implements Programs, Prerequisite {
  readonly uses: Uses;
  /** Set for a partitioned program once it is ready. Such a program runs only on the devices that it was compiled for. */
  shardings?: ProgramShardings;
  readonly #plugin: Plugin;
  #load?: () => Steps<Pointer>;
  #outcome?: Pointer | Error;
  #destroy?: () => void;

  constructor(plugin: Plugin, load: () => Steps<Pointer>, onFreed?: () => void) {
    this.#plugin = plugin;
    this.#load = load;
    this.uses = new Uses(() => {
      this.#destroy?.();
      onFreed?.();
    });
  }

  programFor(): this {
    return this;
  }

  get isReady(): boolean {
    return this.#outcome !== undefined;
  }

  /** Throws the compiler's error. */
  get loaded(): Pointer {
    if (typeof this.#outcome === "bigint") return this.#outcome;
    throw this.#outcome;
  }

  /** Throws nothing. A blocking call may overtake one that is under way, and the first to finish counts. */
  *prepare(): Steps<void> {
    if (!this.#load) return;
    try {
      const executable = yield* this.#load();
      const destroy = this.#plugin.owe("LoadedExecutable_Destroy", { executable });
      if (this.isReady) destroy();
      else [this.#outcome, this.#destroy] = [executable, destroy];
    } catch (error) {
      this.#outcome ??= toChipmuxError(error);
    }
    this.#load = undefined;
  }
}
