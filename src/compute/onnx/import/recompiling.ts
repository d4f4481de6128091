const CALLS_WATCHED = 20;
const MOST_COMPILING_CALLS = 10;

/** Says so, once, when half of a model's latest calls have had to compile. */
export class RecompileWatch {
  readonly #name: string;
  readonly #latest: boolean[] = [];
  #hasWarned = false;

  constructor(name: string) {
    this.#name = name;
  }

  /** @param isStaged A shape within the model has depended on a value. */
  note(hasCompiled: boolean, isStaged: boolean): void {
    if (this.#latest.push(hasCompiled) > CALLS_WATCHED) this.#latest.shift();
    if (this.#hasWarned || !hasCompiled || this.#latest.filter(Boolean).length < MOST_COMPILING_CALLS) return;
    this.#hasWarned = true;
    const cause = isStaged ? "the shapes of its inputs, or shapes that it computes," : "the shapes of its inputs";
    const advice =
      "Pad the inputs to a few sizes, as the option `buckets` of launch does, and keep a cache in one buffer.";
    process.emitWarning(
      `${this.#name} is compiled again and again, as ${cause} keep changing. ${advice}`,
      "ChipmuxWarning",
    );
  }
}
