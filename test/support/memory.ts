// Parts of scripts that measure what their process keeps.

/** `mib(field)` reads a field of the process's status. */
export const MEMORY_PRELUDE = `
  const mib = (field) => Number(process.getBuiltinModule("fs").readFileSync("/proc/self/status", "utf8").match(field + ":\\\\s*(\\\\d+)")[1]) >> 10;`;

/**
 * For a script in a file, with a function `work` that sets a worker up and gives its step. Terminates one busy worker
 * after another, and prints by how many MiB the process has grown since the second, and how many are left locked. It takes the
 * lowest of the last three sizes, since glibc keeps a few freed arrays now and then, whereas a leak raises the floor.
 */
export const TERMINATING_WORKERS = `
  const { isMainThread, parentPort, Worker } = await import("node:worker_threads");
  if (isMainThread) {
    const sizes = [];
    for (let round = 0; round < 10; round++) {
      const worker = new Worker(new URL(import.meta.url));
      await new Promise((resolve, reject) => worker.once("message", resolve).once("error", reject));
      await new Promise((resolve) => setTimeout(resolve, 3 * round));
      await worker.terminate();
      sizes.push(mib("VmRSS"));
    }
    console.log(Math.min(...sizes.slice(-3)) - sizes[1], mib("VmLck"));
  } else {
    const step = await work();
    for (await step(), parentPort.postMessage("busy"); ; ) await step();
  }`;
