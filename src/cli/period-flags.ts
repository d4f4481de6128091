export const PERIOD_FLAGS = {
  since: { value: "WHEN", help: "such as 12h, 7d, yesterday, 2026-01-05 or '2026-01-05 09:00'" },
  until: { value: "WHEN", help: "the end of the period (default: now)" },
} as const;
