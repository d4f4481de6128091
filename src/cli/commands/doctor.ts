import { usageError } from "../../common/errors.js";
import { diagnose } from "../../doctor/diagnose.js";
import { READ_AT_EACH_END_MIB, readLog } from "../../doctor/log-file.js";
import { isTerminal } from "../../host/terminal.js";
import { CHECK_FLAGS } from "../check-flags.js";
import { defineCommand, JSON_FLAG, KIND_FLAG } from "../command.js";
import { printDiagnosis } from "../diagnosis.js";
import { optionalList } from "../flag-values.js";
import { printJson, say, warn } from "../output.js";

export const command = defineCommand({
  usage: "[OPTIONS]\n       chipmux doctor --explain [FILE] [OPTIONS]",
  details:
    "It changes nothing. Without --probe it takes no device and imports no framework, so it is safe beside a job.",
  flags: {
    python: { value: "PATH", help: "the job's interpreter or virtual environment (default: the active one)" },
    ...KIND_FLAG,
    explain: { help: "explain a failed job's log: FILE, or the standard input" },
    probe: { help: "lease a device, and have each framework compute on it" },
    timeout: { value: "TIME", help: "how long each framework gets under --probe (default: 2m)" },
    ...CHECK_FLAGS,
    verbose: { short: "v", help: "also show the checks that pass" },
    ...JSON_FLAG,
  },
  mostOperands: 1,
  offers: "files",
  async run({ python, kind, explain, probe, timeout, only, skip, verbose, json }, [file]) {
    if (file !== undefined && !explain)
      throw usageError(
        `doctor did not expect "${file}"`,
        "For a log, use --explain FILE. For an interpreter, --python PATH.",
      );
    if (timeout !== undefined && !probe) throw usageError("--timeout is for --probe", "Add --probe, or leave it out.");
    if (explain && file === undefined && isTerminal(0))
      throw usageError(
        "--explain needs a log",
        "Name a file, or pipe the job's output in: COMMAND 2>&1 | chipmux doctor --explain",
      );

    const log = explain ? await readLog(file ?? "-") : undefined;
    if (log?.isCut) say(`the log is long, so only its first and last ${READ_AT_EACH_END_MIB} MiB were read`, "dim");
    const diagnosis = await diagnose({
      python,
      kind,
      probe,
      probeTimeout: timeout,
      only: optionalList(only),
      skip: optionalList(skip),
      log: log?.text,
    });
    if (json) printJson(diagnosis);
    else {
      printDiagnosis(diagnosis, Boolean(verbose) || only !== undefined);
      for (const warning of diagnosis.warnings) warn(warning);
    }
    return diagnosis.ok ? 0 : 1;
  },
});
