export interface SliceList {
  schema: 1;
  slices: SliceStatus[];
  /** Those that are waiting or running. */
  runs: SliceRunInfo[];
}

export interface SliceStatus {
  name: string;
  type: string;
  topology?: string;
  /** `complete` is also free. A slice that is broken is called so even while it is in use. */
  state: "complete" | "broken" | "in use";
  /** Unknown for a type that chipmux does not know. */
  expectedHosts?: number;
  /** Those that are alive, in worker order. */
  hosts: { worker: number; address: string }[];
  missingWorkers: number[];
  /** The id of a run, or `Ray job ID` for other work that has reserved some of it. */
  usedBy?: string;
}

export interface SliceRunInfo {
  id: string;
  name?: string;
  user: string;
  command: string;
  startedMs: number;
  /** Whether it is waiting or running. */
  active: boolean;
}
