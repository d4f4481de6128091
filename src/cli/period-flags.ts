export const PERIOD_FLAGS = {
  since: {
    value: "WHEN",
    help: "the start of the period, such as 12h, 7d, yesterday, 2026-01-05 or '2026-01-05 09:00'",
  },
  until: { value: "WHEN", help: "the end of the period (default: now)" },
} as const;
