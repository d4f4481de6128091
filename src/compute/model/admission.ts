import { ChipmuxError } from "../../common/errors.js";

/** Counts a model's unfinished calls, and holds producers back while there are enough of them. */
export class Admission {
  pending = 0;
  readonly #limit: number;
  readonly #wanted: number;
  readonly #waiting: (() => void)[] = [];
  /** The producers that have been let through and have yet to call. */
  #expected = 0;
  #expiry?: NodeJS.Immediate;

  constructor(concurrency: number, limit: number) {
    this.#limit = limit;
    this.#wanted = Math.min(concurrency, limit);
  }

  ready(): Promise<void> {
    return new Promise((resolve) => {
      this.#waiting.push(resolve);
      this.#letThrough();
    });
  }

  enter(): void {
    if (this.pending >= this.#limit) {
      const message = `the model already has its limit of ${this.#limit} calls pending`;
      throw new ChipmuxError("QUEUE_FULL", message, "Await model.ready() before each call, or raise maxPending.");
    }
    this.pending++;
    this.#expected = Math.max(0, this.#expected - 1);
  }

  leave(): void {
    this.pending--;
    this.#letThrough();
  }

  #letThrough(): void {
    while (this.#waiting.length > 0 && this.pending + this.#expected < this.#wanted) {
      this.#expected++;
      this.#waiting.shift()?.();
      // A producer that never makes its call must not keep its place.
      this.#expiry ??= setImmediate(() => {
        [this.#expiry, this.#expected] = [undefined, 0];
        this.#letThrough();
      });
    }
  }
}
