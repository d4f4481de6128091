import { packageVersion } from "../../common/package.js";
import { plural } from "../../common/text.js";
import { Accelerator } from "../../compute/accelerator.js";
import { checkAccelerator } from "../../compute/conformance/rules.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { NPU_FLAGS, npuOptions } from "../npu-flags.js";
import { print, printJson, say } from "../output.js";

export const command = defineCommand({
  usage: "[DEVICE] [OPTIONS]",
  details:
    "It tests the device's pinned memory, models and operators against the CPU's results. That can take several minutes.",
  flags: {
    plugin: { value: "PATH", help: "the PJRT plugin to use" },
    model: { value: "FILE", help: "the model to test with; an NPU needs a .mxq" },
    ...NPU_FLAGS,
    ...JSON_FLAG,
  },
  mostOperands: 1,
  async run({ plugin, model, json, ...values }, [id]) {
    using device = new Accelerator(id ?? (plugin === undefined ? 0 : "pjrt:0"), { plugin });
    const { capabilities } = device;
    const show = json ? say : print;
    show(`chipmux ${packageVersion()} on ${device.id}, with ${capabilities.runtime}`);
    const results = await checkAccelerator(device, {
      model,
      launch: npuOptions(values),
      onResult: ({ rule, problem, skipped, refused }) => {
        if (problem) show(`FAIL  ${rule}: ${problem}`, "red");
        else show(skipped ? `skip  ${rule}: ${skipped}` : `${refused ? "part" : "pass"}  ${rule}`);
        if (refused) show(`      ${refused.length} refused: ${refused.join(", ")}`);
      },
    });
    const failed = results.filter(({ problem }) => problem).length;
    const untried = results.filter(({ skipped }) => skipped).length;
    const refusals = results.flatMap(({ refused = [] }) => refused).length;
    const summary = [
      `${results.length - failed - untried} of ${plural(results.length, "rule")} hold.`,
      ...(refusals > 0 ? [`It has refused ${plural(refusals, "pair")} of an operator and a dtype.`] : []),
      ...(untried > 0 ? ["The rules that were skipped need --model FILE."] : []),
    ];
    show(summary.join(" "));
    const facts = { version: packageVersion(), device: device.id, capabilities };
    if (json) printJson({ schema: 1, ok: failed === 0, ...facts, refusals, results });
    return failed === 0 ? 0 : 1;
  },
});
