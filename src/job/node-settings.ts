import type { Environment } from "../host/host.js";

/**
 * For one of chipmux's own Node processes. These are meant for an application, and would slow it or start a debugger.
 */
export function withoutNodeSettings({
  NODE_OPTIONS: _options,
  NODE_EXTRA_CA_CERTS: _certificates,
  ...env
}: Environment) {
  return env;
}
