import { spawnSync } from "node:child_process";

// Runs the measurements on a simulated v6e-8 at the real paths, where tpu-info sees the same tree and processes.

// It makes every Node start slowly, which would flatter each ratio to `node -e 0`.
const { NODE_EXTRA_CA_CERTS: _, ...env } = process.env;
const inside = [process.execPath, "--import", "tsx", "bench/leasing.ts"];
const args = ["dist/chipmux.cjs", "sim", "v6e-8", "--mount", "--", ...inside];
process.exit(spawnSync(process.execPath, args, { stdio: "inherit", env }).status ?? 1);
