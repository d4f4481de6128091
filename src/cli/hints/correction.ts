/** One step from a mistaken command line towards a right one. */
export interface Correction {
  /** The words after this step. Absent if no command line does what was meant. */
  words?: string[];
  /** `NAME=VALUE`, to be set for chipmux itself. */
  variable?: string;
  note?: string;
  /** What the parser has against the words before this step. */
  problem?: string;
}
