import { startedWithHangupIgnored } from "./signal-relay.js";

/** Aborts when this process is told to end, with the signal's name as its reason. */
export function abortOnSignals(onSignal: () => void): AbortSignal {
  const controller = new AbortController();
  const nohup = startedWithHangupIgnored();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => {
      if (signal === "SIGHUP" && nohup) return;
      onSignal();
      controller.abort(signal);
    });
  }
  return controller.signal;
}
