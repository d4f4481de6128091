import { satisfies, valid, validRange } from "@renovatebot/pep440";

/** One `Requires-Dist` line of a Python package. See PEP 508. */
export interface Requirement {
  /** Normalized. */
  name: string;
  /** Such as `>=1.2,<2`. Empty if any version will do. */
  range: string;
  marker?: string;
}

/** The values of `python_version`, `sys_platform`, `extra` and so on. */
export type MarkerValues = Readonly<Record<string, string>>;

const REQUIREMENT = /^\s*([a-z\d][\w.-]*)\s*(?:\[[^\]]*\])?\s*(?:@\s*\S+|\(?([^;()]*)\)?)\s*(?:;(.*))?$/i;
const MARKER_TOKEN = /"[^"]*"|'[^']*'|not\s+in\b|[\w.]+|[<>=!~]+|[()]/g;

/** `Torch_XLA` and `torch-xla` are one package. */
export function normalizeName(name: string): string {
  return name.toLowerCase().replace(/[-_.]+/g, "-");
}

export function parseRequirement(line: string): Requirement | undefined {
  const [, name, range = "", marker] = line.match(REQUIREMENT) ?? [];
  if (name === undefined) return undefined;
  return { name: normalizeName(name), range: range.replace(/\s/g, ""), marker: marker?.trim() };
}

/** A pre-release counts, since it is already installed. What cannot be judged is let through. */
export function admits(range: string, version: string): boolean {
  return !range || !validRange(range) || !valid(version) || satisfies(version, range, { prereleases: true });
}

export function appliesTo({ marker }: Requirement, values: MarkerValues): boolean {
  const tokens = marker?.match(MARKER_TOKEN) ?? [];
  const take = (token: string) => tokens[0] === token && Boolean(tokens.shift());
  const operand = () => {
    const token = tokens.shift() ?? "";
    return /^["']/.test(token) ? token.slice(1, -1) : (values[token] ?? "");
  };
  // Both sides of an `and` or an `or` are always read, because reading is what consumes them.
  const term = (): boolean => {
    if (!take("(")) return compare(operand(), tokens.shift() ?? "", operand());
    const inner = anyOf();
    return take(")") && inner;
  };
  const allOf = (): boolean => [term(), !take("and") || allOf()].every(Boolean);
  const anyOf = (): boolean => [allOf(), take("or") && anyOf()].some(Boolean);
  return tokens.length === 0 || anyOf();
}

function compare(left: string, operator: string, right: string): boolean {
  if (operator.endsWith("in")) return right.includes(left) === (operator === "in");
  if (valid(left) && validRange(operator + right)) return admits(operator + right, left);
  return operator === "!=" ? left !== right : operator.startsWith("==") && left === right;
}
