// Shows how training goes: as a bar on a terminal, and as a line for each step elsewhere.

const BAR_WIDTH = 24;

function formatDuration(/** @type {number} */ seconds) {
  if (seconds < 100) return `${Math.round(seconds)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export class Progress {
  #total;
  /** The first step also compiles, so the pace is measured from its end. @type {{ step: number, time: number } | undefined} */
  #first;
  #hasBar = false;

  constructor(/** @type {number} */ total) {
    this.#total = total;
  }

  show(/** @type {number} */ step, /** @type {number} */ loss) {
    this.#first ??= { step, time: performance.now() };
    const pace = (performance.now() - this.#first.time) / 1000 / (step - this.#first.step);
    const left = step > this.#first.step ? `  ${formatDuration(pace * (this.#total - step))} left` : "";
    const text = `step ${step}/${this.#total}  loss ${loss.toFixed(4)}${left}`;
    if (!process.stderr.isTTY) return console.error(text);
    const bar = "█".repeat(Math.floor((BAR_WIDTH * step) / this.#total)).padEnd(BAR_WIDTH, "░");
    // A line that wraps could not be drawn over.
    process.stderr.write(`\r\x1b[K${`${text}  ${bar}`.slice(0, (process.stderr.columns || 80) - 1)}`);
    this.#hasBar = true;
  }

  /** What is printed next gets a line of its own. */
  endLine() {
    if (this.#hasBar) console.error();
    this.#hasBar = false;
  }
}
