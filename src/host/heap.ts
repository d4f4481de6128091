import { setFlagsFromString } from "node:v8";

/**
 * V8 doubles its young generation as a program runs on, by tens of megabytes in all, which a monitor has no use for.
 */
export function keepHeapSmall(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
}
