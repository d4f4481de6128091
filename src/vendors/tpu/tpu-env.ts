export interface TpuEnv {
  values: Map<string, string>;
  /** The numbers, from 1, of the lines that are neither settings nor comments. */
  badLines: number[];
}

/** Reads the `KEY: 'value'` lines of the metadata server and the `KEY=value` lines of the runtime's own copy. */
export function parseTpuEnv(text: string): TpuEnv {
  const result: TpuEnv = { values: new Map(), badLines: [] };
  for (const [index, rawLine] of text.split(/\r\n?|\n/).entries()) {
    const line = rawLine.trim();
    if (line === "" || line.startsWith("#")) continue;
    const [, key, rest = ""] = line.match(/^(?:export\s+)?(\w+)\s*[:=]\s*(.*)$/) ?? [];
    const value = /^['"]/.test(rest) ? rest.match(/^(['"])(.*)\1$/)?.[2] : rest;
    if (key === undefined || value === undefined) result.badLines.push(index + 1);
    else result.values.set(key.toUpperCase(), value);
  }
  return result;
}
