import { compare, valid } from "@renovatebot/pep440";
import { admits } from "../../../common/requirement.js";
import type { Host } from "../../../host/host.js";
import {
  type Check,
  type Exam,
  type Finding,
  type Framework,
  fail,
  fallsBack,
  type Python,
  type PythonPackage,
  pass,
  warn,
} from "../../checkup.js";
import {
  describePackage,
  fixRequirement,
  frameworkCheck,
  installed,
  reinstallCommand,
  requirementsOf,
} from "../../packages.js";
import type { Chip } from "../discover.js";

export const LIBTPU_PACKAGES = ["libtpu", "libtpu-nightly"];
/** The packages that each ask for a libtpu of their own. */
const USERS = ["jax", "torch-xla", "torch-tpu"];
/** Earlier releases expect the VM image to have a libtpu. */
const JAX_WITH_WHEEL = ">=0.2.17";

const libraryOf = ({ folder }: PythonPackage) => `${folder}/libtpu/libtpu.so`;

export function libtpuPackage(python: Python | undefined): PythonPackage | undefined {
  return installed(python, ...LIBTPU_PACKAGES);
}

/** @param fallsBackWithout Whether, in this environment, a missing library means the CPU rather than an error. */
export function libtpuCheck(framework: Framework, fallsBackWithout: (exam: Exam<Chip>) => boolean): Check<Chip> {
  const judge = (python: Python, main: PythonPackage, exam: Exam<Chip>): Finding => {
    const named = exam.host.env.TPU_LIBRARY_PATH;
    if (named && python.hasFile(named)) return pass(`It loads ${named}, which TPU_LIBRARY_PATH names`);
    const libtpu = libtpuPackage(python);
    const without = fallsBackWithout(exam) ? fallsBack : fail;
    // An upgrade brings JAX its own jaxlib, but would part the others from the PyTorch that they were built for.
    const install = python.pip("install", ...(main.name === "jax" ? ["-U"] : []), ...framework.install);
    if (main.name === "jax" && !admits(JAX_WITH_WHEEL, main.version)) {
      const summary = `${describePackage(main)} is so old that it looks for libtpu only in the system's folders`;
      return without(summary, `${install}\nOr set TPU_LIBRARY_PATH to a libtpu.so of its age`);
    }
    if (named) {
      // JAX warns and goes on to the package.
      const status = libtpu && main.name === "jax" ? warn : without;
      return status(`TPU_LIBRARY_PATH names ${named}, which does not exist`, "unset TPU_LIBRARY_PATH");
    }
    if (python.hasFile(bundledCopy(main))) return pass(`It loads its own copy, ${bundledCopy(main)}`);
    if (!libtpu) return without(`${describePackage(main)} is installed without libtpu, in ${python.path}`, install);
    if (!python.hasFile(libraryOf(libtpu))) {
      return without(
        `${describePackage(libtpu)} is installed, but ${libraryOf(libtpu)} is missing or empty`,
        reinstallCommand(python, libtpu),
      );
    }
    return comparePin(python, main, libtpu);
  };
  return frameworkCheck(framework, "libtpu", judge, ["tpu.driver"]);
}

function bundledCopy({ folder, name }: PythonPackage): string {
  return `${folder}/${name.replace("-", "_")}/lib/libtpu.so`;
}

function comparePin(python: Python, main: PythonPackage, libtpu: PythonPackage): Finding {
  const pins = requirementsOf(python, main, "tpu").filter(({ name }) => LIBTPU_PACKAGES.includes(name));
  const pin = pins.find(({ name }) => name === libtpu.name) ?? pins[0];
  if (!pin || (pin.name === libtpu.name && admits(pin.range, libtpu.version) && !isNightlyFor(pin.range, libtpu)))
    return pass(`It loads ${describePackage(libtpu)}`);
  const summary = `${describePackage(main)} needs ${pin.name}${pin.range}, but ${describePackage(libtpu)} is installed`;
  const others = USERS.filter((name) => name !== main.name);
  const fix = fixRequirement(python, pin, others, "tpu");
  const wanted = pin.range.match(/\d[\w.]*\w/)?.[0] ?? "";
  const isNewer = valid(wanted) && valid(libtpu.version) && compare(libtpu.version, wanted) > 0;
  // A plugin serves the frameworks that are somewhat older than itself.
  if (isNewer && !isNightlyFor(pin.range, libtpu)) return warn(`${summary}; a newer one often works`, fix);
  return fail(summary, fix);
}

/** The dated nightlies came before every 0.0.x, though they sort after. */
function isNightlyFor(range: string, { version }: PythonPackage): boolean {
  return version.startsWith("0.1.dev") && range.includes("0.0.");
}

function systemCopies(host: Host): string[] {
  // /lib is usually a link to /usr/lib.
  const folders = [...(host.linkName("/lib") ? [] : ["/lib"]), "/usr/lib", "/usr/local/lib"];
  return folders.filter((folder) => host.list(folder).includes("libtpu.so")).map((folder) => `${folder}/libtpu.so`);
}

export const copiesCheck: Check<Chip> = {
  id: "tpu.libtpu-copies",
  after: ["tpu.driver"],
  run({ host, python }) {
    if (!python) return undefined;
    const packages = LIBTPU_PACKAGES.flatMap((name) => python.copiesOf(name));
    const torchXla = installed(python, "torch-xla");
    // In the order in which a framework looks.
    const candidates = [host.env.TPU_LIBRARY_PATH, torchXla && bundledCopy(torchXla), ...packages.map(libraryOf)];
    const own = [...new Set(candidates)].filter((path) => path && python.hasFile(path));
    const copies = [...new Set([...own, ...systemCopies(host)])];

    const [first, second] = packages;
    if (first && second && first.folder === second.folder) {
      return warn(
        `${describePackage(first)} and ${describePackage(second)} both write ${libraryOf(first)}, and the later install won`,
        `${python.pip("uninstall", ...LIBTPU_PACKAGES)}\nThen install your framework's [tpu] extra again`,
      );
    }
    if (copies.length < 2) return copies.length === 1 ? pass("There is one libtpu") : undefined;
    return warn(
      `There are ${copies.length} copies of libtpu, and which one loads can depend on the order of imports: ${copies[0]} comes first, then ${copies.slice(1).join(", ")}`,
      `Remove the others, or choose one for every framework: export TPU_LIBRARY_PATH=${copies[0]}`,
    );
  },
};
