import type { Finding } from "../vendors/checkup.js";

/** One finding for several nodes, disks or mounts, or `otherwise` if none has a problem. */
export function combine(problems: readonly Finding[], otherwise: Finding | undefined): Finding | undefined {
  if (problems.length === 0) return otherwise;
  return {
    status: problems.some(({ status }) => status === "fail") ? "fail" : "warn",
    summary: problems.map(({ summary }) => summary).join(". "),
    fix: [...new Set(problems.map(({ fix }) => fix))].join("\n"),
  };
}
