import { write } from "node:fs";
import { promisify } from "node:util";
import { sleep } from "../../common/async.js";
import { errnoOf } from "../../common/errors.js";
import { exitProcess } from "../../host/native.js";
import { BROKEN_PIPE_EXIT, STDERR } from "../output.js";

/** Writes in order, off the main thread, so that signals are still heard while a reader such as a pager stalls. */
export class Outlet {
  /** Resolves once everything so far has been written. */
  drained: Promise<void> = Promise.resolve();

  readonly write = (fd: number, text: string): void => {
    this.drained = this.drained.then(() => writeAll(fd, Buffer.from(text)));
  };
}

async function writeAll(fd: number, content: Buffer): Promise<void> {
  for (let written = 0; written < content.length; ) {
    try {
      written += (await promisify(write)(fd, content.subarray(written))).bytesWritten;
    } catch (error) {
      if (errnoOf(error) === "EAGAIN") await sleep(5);
      // On stderr too, which is all that many jobs write to.
      else if (errnoOf(error) === "EPIPE") exitProcess(BROKEN_PIPE_EXIT);
      else if (fd === STDERR) return;
      else throw error;
    }
  }
}
