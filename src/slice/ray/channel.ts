import { deferred, settlesWithin } from "../../common/async.js";
import { ChipmuxError, orUndefined } from "../../common/errors.js";
import type { LogRecord } from "../protocol.js";
import type { RayClient } from "./client.js";
import { explainDeath } from "./driver-death.js";
import { Outage } from "./outage.js";
import { hasEnded, type RayJob, readJob } from "./state.js";

const WHOLE_LOG = -1;
/** A poll costs the head some 20 ms of CPU, which a run that is starting needs more. */
const USUAL_POLL_MS = 200;
const SLOWEST_POLL_MS = 500;
/** The pause between polls is this share of the time since the last message, so polling delays an answer by no more. */
const POLL_SHARE = 0.05;
/** Enough for the whole of a short answer, which then takes one request. */
const ANSWER_LINES = 32;
const SHORT_ANSWER_LENGTH = 2 ** 16;
const STATUS_EVERY_MS = 1000;
const BATCH_LENGTH = 2 ** 20;

export const SUBMISSION_PREFIX = "chipmux-";

/**
 * Messages to a run's driver and records from it; the other side is python/chipmux/ray/mailbox.py. Both outlast a
 * dropped connection. The log's end is polled, because Ray never frees a stream whose client has left, and after a
 * hundred of those its State API refuses everybody.
 */
export class Channel {
  readonly #client: RayClient;
  readonly #id: string;
  readonly #onNote: (message: string) => void;
  #received = 0;
  #activeAt = performance.now();
  #askedAt = Number.NEGATIVE_INFINITY;
  #statusAt = 0;
  #linesToRead = 1;
  #woken = deferred();
  /** The last line of the log that is not ours, which is where Python says why it has died. */
  #lastWords = "";

  constructor(client: RayClient, id: string, onNote: (message: string) => void = () => {}) {
    this.#client = client;
    this.#id = id;
    this.#onNote = onNote;
  }

  keyOf(name: string): string {
    return `chipmux_${this.#id}_${name}.zip`;
  }

  async send(name: string, body: string | Uint8Array): Promise<void> {
    const outage = new Outage(this.#onNote);
    for (;;) {
      try {
        await this.#client.text(`api/packages/gcs/${this.keyOf(name)}`, { method: "PUT", body });
        return;
      } catch (error) {
        await outage.endure(error);
      }
    }
  }

  /** Sends a message that the driver will answer, and has the reader look now, and often for a while. */
  async ask(name: string, body: string): Promise<void> {
    await this.send(name, body);
    this.#askedAt = this.#statusAt = performance.now();
    this.#linesToRead = ANSWER_LINES;
    this.#woken.resolve();
  }

  /** From the first, to `ended`. Without `follow`, only as far as the log goes now. */
  async *records(follow = true): AsyncGenerator<LogRecord> {
    const submissionId = SUBMISSION_PREFIX + this.#id;
    const outage = new Outage(this.#onNote);
    let job: RayJob | undefined;
    let hasJustAnswered = false;
    for (;;) {
      try {
        if (!job?.driver_node_id || performance.now() - this.#statusAt > STATUS_EVERY_MS) {
          job = await readJob(this.#client, submissionId);
          this.#statusAt = performance.now();
        }
        for await (const record of job.driver_node_id ? this.#catchUp(job) : []) {
          this.#activeAt = performance.now();
          hasJustAnswered = true;
          outage.end();
          yield record;
          if (record.type === "ended") return;
        }
        outage.end();
      } catch (error) {
        // While a reader such as a pager holds us up, Ray cuts an answer after 30 s and closes idle connections.
        if (!hasJustAnswered) await outage.endure(error);
        hasJustAnswered = false;
        continue;
      }
      if (hasEnded(job))
        return yield { type: "ended", error: explainDeath(job, submissionId, this.#lastWords).toJSON() };
      if (!follow) return;
      await settlesWithin(this.#woken.promise, this.#pauseMs());
      this.#woken = deferred();
    }
  }

  #pauseMs(): number {
    const shareSince = (time: number) => (performance.now() - time) * POLL_SHARE;
    return Math.min(SLOWEST_POLL_MS, USUAL_POLL_MS + shareSince(this.#activeAt), shareSince(this.#askedAt));
  }

  /** Ray gives only the last lines of a log, so this asks for more until they reach back to what has been read. */
  async *#catchUp(job: RayJob): AsyncGenerator<LogRecord> {
    let wanted = this.#received === 0 ? WHOLE_LOG : this.#linesToRead;
    let reachesBack = false;
    while (!reachesBack) {
      let missing = 0;
      reachesBack = wanted === WHOLE_LOG;
      for await (const line of this.#lastLines(job, wanted)) {
        const { n, ...record } = (line.startsWith('{"n":') && orUndefined(() => JSON.parse(line))) || {};
        if (n === undefined) this.#lastWords = line.trim() || this.#lastWords;
        else if (n <= this.#received) reachesBack = true;
        else if (n === this.#received + 1 && record.type) {
          this.#received = n;
          reachesBack = true;
          yield record;
        } else missing = n - this.#received;
      }
      // Each record takes two lines, and more are being written meanwhile.
      wanted = 2 * wanted + 3 * missing + 4;
      if (wanted > 1e9)
        throw new ChipmuxError("CLUSTER_FAILED", `the log of run ${this.#id} has been cut`, "Stop the run.");
    }
  }

  async *#lastLines({ driver_node_id, submission_id }: RayJob, count: number): AsyncGenerator<string> {
    const path = `api/v0/logs/file?node_id=${driver_node_id}&filename=job-driver-${submission_id}.log&lines=${count}`;
    let unread = "";
    try {
      for await (const piece of this.#client.stream(path)) {
        unread += piece;
        if (unread.length > SHORT_ANSWER_LENGTH) this.#linesToRead = 1;
        // A reader may pause for as long as it likes at the last record, so a short answer is first read to its end.
        if (unread.length < BATCH_LENGTH || !piece.includes("\n")) continue;
        const lines = unread.split("\n");
        unread = lines.pop() as string;
        yield* lines;
      }
      yield* unread.split("\n").slice(0, -1);
    } catch (error) {
      // A job has its node a moment before it has its log.
      if (this.#received > 0 || (error as ChipmuxError).code !== "CLUSTER_FAILED") throw error;
    }
  }
}
