import type { Ort, Pointer, Release } from "./api.js";

/**
 * The runtime's objects that one call has made. They are released even if this is a worker that is terminated first,
 * which matters: a single output keeps all the working memory of its session alive.
 */
export class Owned {
  readonly #ort: Ort;
  readonly #releases: (() => void)[] = [];

  constructor(ort: Ort) {
    this.#ort = ort;
  }

  add(object: Pointer, release: Release = "ReleaseValue"): Pointer {
    this.#releases.push(this.#ort.owe(release, object));
    return object;
  }

  release(): void {
    for (const release of this.#releases) release();
  }
}
