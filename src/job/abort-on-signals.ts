import { startedWithHangupIgnored } from "./signal-relay.js";

/** Calls `handler` each time that this process is told to end. Under nohup, a hang-up tells it nothing. */
export function onEndingSignal(handler: (signal: NodeJS.Signals) => void): void {
  const nohup = startedWithHangupIgnored();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => {
      if (signal !== "SIGHUP" || !nohup) handler(signal);
    });
  }
}

/** Aborts when this process is told to end, with the signal's name as its reason. */
export function abortOnSignals(onSignal: () => void): AbortSignal {
  const controller = new AbortController();
  onEndingSignal((signal) => {
    onSignal();
    controller.abort(signal);
  });
  return controller.signal;
}
