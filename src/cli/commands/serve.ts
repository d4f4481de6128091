import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { usageError } from "../../common/errors.js";
import { serveMetrics } from "../../export/metrics-server.js";
import { formatMetrics } from "../../export/prometheus.js";
import { keepHeapSmall } from "../../host/heap.js";
import { ignoreSignal } from "../../host/signals.js";
import { Monitor } from "../../inventory/monitor.js";
import { startedWithHangupIgnored } from "../../job/signal-relay.js";
import { defineCommand, KIND_FLAG } from "../command.js";
import { optionalCount } from "../flag-values.js";
import { printJson, STDOUT, say, warn, write } from "../output.js";

const DEFAULT_PORT = 9477;
const HIGHEST_PORT = 65_535;

export const command = defineCommand({
  usage: "[OPTIONS]",
  details: "The metrics are at /metrics. They name users, and there is no authentication.",
  flags: {
    port: { value: "N", short: "p", help: `the port (default ${DEFAULT_PORT}); 0 picks a free one` },
    host: { value: "ADDRESS", help: "listen on this address (default 127.0.0.1); 0.0.0.0 is all of them" },
    ...KIND_FLAG,
    once: { help: "print the metrics and exit, as for node_exporter's textfile collector" },
    json: { help: "print errors, and the address once it is listening, as JSON" },
  },
  async run(values) {
    const port = optionalCount(values.port, "--port", 0) ?? DEFAULT_PORT;
    if (port > HIGHEST_PORT) throw usageError(`there is no port ${port}`, `Give one up to ${HIGHEST_PORT}.`);
    if (values.once && values.json)
      throw usageError("--once prints Prometheus's text, not JSON", "For JSON, use `chipmux top --json`.");
    const observe = withNewWarningsSaid(new Monitor({ kind: values.kind }));
    // Also finds a bad --kind before anything listens.
    const first = await observe();
    if (values.once) {
      write(STDOUT, formatMetrics(first));
      return 0;
    }

    keepHeapSmall();
    if (startedWithHangupIgnored()) ignoreSignal("SIGHUP");
    // To Node an empty address means all of them.
    const server = await serveMetrics(observe, values.host?.trim().replace(/^\[(.*)\]$/, "$1") || "127.0.0.1", port);
    const stopped = Promise.race(["SIGINT", "SIGTERM"].map((signal) => once(process, signal)));
    const { address, family, port: bound } = server.address() as AddressInfo;
    const url = `http://${family === "IPv6" ? `[${address}]` : address}:${bound}/metrics`;
    if (values.json) printJson({ schema: 1, url });
    say(`serving ${url}${first.simulated ? " for a simulated host" : ""}`);
    await stopped;
    return 0;
  },
});

/** A lasting trouble is said once, not at every scrape. */
function withNewWarningsSaid(monitor: Monitor): Monitor["observe"] {
  let known: string[] = [];
  return async () => {
    const observation = await monitor.observe();
    for (const warning of observation.warnings) if (!known.includes(warning)) warn(warning);
    known = observation.warnings;
    return observation;
  };
}
