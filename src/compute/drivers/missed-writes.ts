/**
 * The buffers that a write in place has failed to reach, on a device that learns of it after the call. Each still has
 * its old elements. They must not pass for the new ones, so every use fails until the caller has heard why.
 */
export class MissedWrites<Buffer> {
  readonly #failures = new Map<Buffer, Error>();

  add(buffer: Buffer, failure: Error): void {
    if (!this.#failures.has(buffer)) this.#failures.set(buffer, failure);
  }

  check(buffer: Buffer): void {
    const failure = this.#failures.get(buffer);
    if (failure) throw failure;
  }

  reported(error: unknown): void {
    for (const [buffer, failure] of this.#failures) if (failure === error) this.#failures.delete(buffer);
  }

  forget(buffer: Buffer): void {
    this.#failures.delete(buffer);
  }
}
