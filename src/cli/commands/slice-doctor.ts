import { diagnoseSlices } from "../../slice/doctor.js";
import { CHECK_FLAGS } from "../check-flags.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { optionalList } from "../flag-values.js";
import { printJson, say } from "../output.js";
import { printSliceDiagnosis } from "../slice/diagnosis.js";
import { ADDRESS_FLAG } from "../slice/flags.js";

export const command = defineCommand({
  usage: "[OPTIONS]",
  details: "It reserves nothing and takes no chip, so it is safe beside a run. It also checks slices that are broken.",
  flags: {
    type: { value: "TYPE", short: "t", help: "only the slices of this type" },
    python: { value: "PATH", help: "the job's interpreter on the hosts (default: the one that ranks find on PATH)" },
    ...CHECK_FLAGS,
    ...ADDRESS_FLAG,
    ...JSON_FLAG,
  },
  async run({ type, python, only, skip, address, json }) {
    const diagnosis = await diagnoseSlices({
      type,
      python,
      address,
      only: optionalList(only),
      skip: optionalList(skip),
      onNote: say,
    });
    if (json) printJson(diagnosis);
    else printSliceDiagnosis(diagnosis);
    return diagnosis.ok ? 0 : 1;
  },
});
