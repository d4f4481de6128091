import { packageVersion } from "../../common/package.js";
import { plural } from "../../common/text.js";
import { Accelerator } from "../../compute/accelerator.js";
import { checkAccelerator } from "../../compute/conformance/rules.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, say } from "../output.js";

export const command = defineCommand({
  usage: "[DEVICE] [OPTIONS]",
  details: "It holds the device's pinned memory, models and operators against the CPU. That can take several minutes.",
  flags: { plugin: { value: "PATH", help: "the PJRT plugin to use" }, ...JSON_FLAG },
  mostOperands: 1,
  async run({ plugin, json }, [id]) {
    using device = new Accelerator(id ?? (plugin === undefined ? 0 : "pjrt:0"), { plugin });
    const { capabilities } = device;
    const show = json ? say : print;
    show(`chipmux ${packageVersion()} on ${device.id}, with ${capabilities.runtime}`);
    const results = await checkAccelerator(device, {
      onResult: ({ rule, problem }) =>
        show(problem ? `FAIL  ${rule}: ${problem}` : `pass  ${rule}`, problem ? "red" : undefined),
    });
    const failed = results.filter(({ problem }) => problem).length;
    show(`${results.length - failed} of ${plural(results.length, "rule")} hold.`);
    if (json)
      printJson({ schema: 1, ok: failed === 0, version: packageVersion(), device: device.id, capabilities, results });
    return failed === 0 ? 0 : 1;
  },
});
