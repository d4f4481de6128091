// One safetensors file with all that a run needs to go on exactly where it stopped.

import { accessSync, constants, existsSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { loadSafetensors, readSafetensorsMetadata, saveSafetensors, scope } from "chipmux";

/** @typedef {import("chipmux").Accelerator} Accelerator */
/** @typedef {{ device: Accelerator, weights: import("./gpt2.mjs").Weights, optimizer: import("chipmux/nn").Optimizer }} Training */

export class Checkpoint {
  #run;

  /**
   * @param {string} path
   * @param {Record<string, string>} run What must be the same for a run to resume from it.
   */
  constructor(path, run) {
    this.path = path;
    this.#run = run;
  }

  /** How many steps it has had. It fails now, rather than after hours, if this run could not save there. */
  async inspect() {
    try {
      accessSync(dirname(this.path), constants.W_OK);
    } catch {
      throw new Error(`The folder of ${this.path} is missing or read-only. Choose another --checkpoint.`);
    }
    if (!existsSync(this.path)) return 0;
    if (statSync(this.path).isDirectory()) throw new Error(`${this.path} is a folder. Give --checkpoint a file.`);
    const fix = "Choose another --checkpoint, or delete it to start over.";
    const saved = await readSafetensorsMetadata(this.path);
    if (!/^[1-9]\d*$/.test(saved.step ?? "")) throw new Error(`${this.path} is no checkpoint. ${fix}`);
    const changed = Object.keys(this.#run).filter((name) => saved[name] !== this.#run[name]);
    if (changed.length === 0) return Number(saved.step);
    const details = changed.map((name) => (name.startsWith("--") ? `${name} ${saved[name]}` : `another ${name}`));
    throw new Error(`${this.path} is from a run with ${details.join(" and ")}. ${fix}`);
  }

  /** The earlier file stays whole until the new one is. */
  save(/** @type {Training} */ { device, weights, optimizer }, /** @type {number} */ step) {
    const metadata = { ...this.#run, step: String(step) };
    return scope(() =>
      saveSafetensors(this.path, { ...weights, ...optimizer.stateDict(), random: device.getRngState() }, { metadata }),
    );
  }

  restore(/** @type {Training} */ { device, weights, optimizer }) {
    return scope(async () => {
      const saved = await loadSafetensors(this.path, device);
      const find = (/** @type {string} */ name) => /** @type {import("chipmux").Tensor} */ (saved[name]);
      for (const [name, weight] of Object.entries(weights)) weight.copy_(find(name));
      optimizer.loadStateDict(saved);
      device.setRngState(find("random"));
    });
  }
}
