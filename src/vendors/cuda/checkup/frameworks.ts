import { admits } from "../../../common/requirement.js";
import { type Check, type Exam, type Framework, fail, fallsBack, pass } from "../../checkup.js";
import { jaxOn, jaxPlatformsCheck } from "../../frameworks/jax.js";
import { describePackage, frameworkCheck, installed, requirementsOf } from "../../packages.js";
import { DRIVER_VERSION_FILE } from "../gpu.js";

/** The first driver for each major release of CUDA. */
const FIRST_DRIVERS = new Map([
  [11, 450],
  [12, 525],
  [13, 580],
]);

const jax = jaxOn("cuda", "jax[cuda12]", { platform: "gpu", profilePlane: "/device:GPU" });
const torch: Framework = {
  id: "torch.cuda",
  name: "PyTorch",
  packages: ["torch"],
  install: ["torch"],
  probe: { function: "torch_cuda", platform: "cuda" },
};

function tooOldDriver({ host }: Exam, cuda: number): string | undefined {
  const driver = host.read(DRIVER_VERSION_FILE);
  const first = FIRST_DRIVERS.get(cuda) ?? 0;
  const isOld = Number.parseInt(driver ?? "", 10) < first;
  return isOld ? `is built for CUDA ${cuda}, which needs driver ${first}, and the driver is ${driver}` : undefined;
}

const torchBuild = frameworkCheck(torch, "build", (python, main, exam) => {
  const about = python.readFile(`${main.folder}/torch/version.py`);
  const cuda = about?.match(/^cuda\b.*= *['"](\d+)/m)?.[1];
  const reinstall = `${python.pip("install", "--force-reinstall", "torch")}\nFor a particular CUDA, add the --index-url that pytorch.org gives.`;
  if (about === undefined && !main.version.endsWith("+cpu")) return undefined;
  if (cuda === undefined) return fallsBack(`${describePackage(main)} was built without CUDA`, reinstall);
  const problem = tooOldDriver(exam, Number(cuda));
  if (!problem) return pass(`${describePackage(main)} is built for CUDA ${cuda}`);
  return fallsBack(
    `${describePackage(main)} ${problem}`,
    `Upgrade the driver, or install an older build: ${reinstall}`,
  );
});

const jaxPlugin = frameworkCheck(jax, "cuda", (python, main, exam) => {
  const cuda = [13, 12].find((major) => installed(python, `jax-cuda${major}-plugin`));
  const plugin = installed(python, `jax-cuda${cuda}-plugin`);
  const without = exam.host.env.JAX_PLATFORMS ? fail : fallsBack;
  if (!cuda || !plugin) {
    // Before there were plugins, CUDA was built into jaxlib.
    if (installed(python, "jaxlib")?.version.includes("+cuda")) return pass("Its jaxlib is built for CUDA");
    return without(
      `${describePackage(main)} is installed without its CUDA plugin`,
      python.pip("install", "-U", ...jax.install),
    );
  }
  const pin = requirementsOf(python, main, `cuda${cuda}`).find(({ name }) => name === plugin.name);
  if (pin && !admits(pin.range, plugin.version)) {
    const summary = `${describePackage(main)} needs ${pin.name}${pin.range}, but ${plugin.version} is installed`;
    return without(summary, python.pip("install", `jax[cuda${cuda}]==${main.version}`));
  }
  const problem = tooOldDriver(exam, cuda);
  return problem
    ? without(`${describePackage(plugin)} ${problem}`, "Upgrade the NVIDIA driver.")
    : pass(`It loads ${describePackage(plugin)}`);
});

export const FRAMEWORKS = [torch, { ...jax, runtimes: ["jax-cuda12-plugin", "jax-cuda13-plugin"] }];
export const FRAMEWORK_CHECKS: Check[] = [jaxPlatformsCheck("cuda"), torchBuild, jaxPlugin];
