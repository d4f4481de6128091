import { type Check, type Framework, fail, fallsBack, pass } from "../checkup.js";
import { describePackage, frameworkCheck, installed } from "../packages.js";

export function torchXlaOn(platform: "TPU" | "CPU", ...install: string[]): Framework {
  return {
    id: "torch.xla",
    name: "torch_xla",
    packages: ["torch-xla", "torch"],
    install,
    probe: { function: "torch_xla", platform, env: { PJRT_DEVICE: platform } },
    asksForCpu: (env) => platform !== "CPU" && env.PJRT_DEVICE === "CPU",
  };
}

const release = (version: string) => version.split(".", 2).join(".");

/** torch_xla is built against one release of PyTorch, and does not declare it. */
export function torchPairCheck(framework: Framework): Check {
  return frameworkCheck(framework, "torch", (python, main) => {
    const torch = installed(python, "torch");
    const wanted = release(main.version);
    if (torch && release(torch.version) === wanted) return pass(`${describePackage(torch)} is its own release`);
    const found = torch ? `${torch.version} is` : "none is";
    return fail(
      `${describePackage(main)} needs torch ${wanted}, but ${found} installed`,
      python.pip("install", `torch==${wanted}.*`),
    );
  });
}

export function pjrtDeviceCheck(platform: "TPU" | "CPU"): Check {
  return {
    id: "env.pjrt-device",
    frameworks: ["torch.xla"],
    run({ host: { env } }) {
      const { PJRT_DEVICE: device } = env;
      const fix = `export PJRT_DEVICE=${platform}`;
      if (device === undefined) return undefined;
      if (device === platform) return pass(`PJRT_DEVICE=${device} selects this device`);
      if (device === "CPU")
        return fallsBack("PJRT_DEVICE=CPU makes torch_xla use the CPU, and still call it xla:0", fix);
      if (["", platform].includes(device.trim().toUpperCase()))
        return fail(`PJRT_DEVICE is "${device}", and torch_xla knows only ${platform}, in capitals`, fix);
      return fail(`PJRT_DEVICE=${device} asks for another device than the ${platform}, which is what there is`, fix);
    },
  };
}
