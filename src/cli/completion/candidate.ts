export interface Candidate {
  text: string;
  description?: string;
}

/** What may stand at the cursor: whole words of ours, or what the shell knows how to complete. */
export type Completion =
  | { type: "words"; candidates: Candidate[] }
  | { type: "files" | "folders" }
  /** Another program's command line, which begins at this word. */
  | { type: "command"; at: number };
