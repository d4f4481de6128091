import type { Environment } from "../../host/host.js";
import { type Check, type Framework, fail, fallsBack, pass, warn } from "../checkup.js";

const PLATFORM_OF_KIND = { tpu: ["tpu"], cuda: ["cuda", "gpu"], cpu: ["cpu"] } as const;
const KNOWN_PLATFORMS = ["cpu", "tpu", "cuda", "gpu", "rocm", "proxy"];

type Kind = keyof typeof PLATFORM_OF_KIND;

export function jaxOn(kind: Kind, install: string, probe: Omit<Framework["probe"], "function">): Framework {
  return {
    id: "jax",
    name: "JAX",
    packages: ["jax", "jaxlib"],
    install: [install],
    probe: { function: "jax", ...probe },
    asksForCpu: (env) => kind !== "cpu" && defaultPlatform(env)?.platform === "cpu",
  };
}

/** The older variable picks among the platforms that the newer one starts. */
function defaultPlatform(env: Environment) {
  const variable = ["JAX_PLATFORM_NAME", "JAX_PLATFORMS"].find((name) => env[name]);
  return variable ? { variable, platform: env[variable]?.split(",")[0] } : undefined;
}

/** Whether JAX's variables lead to this kind of device. */
export function jaxPlatformsCheck(kind: Kind): Check {
  const wanted: readonly string[] = PLATFORM_OF_KIND[kind];
  return {
    id: "env.jax-platforms",
    frameworks: ["jax"],
    run({ host: { env } }) {
      const { JAX_PLATFORMS: list } = env;
      const chosen = defaultPlatform(env);
      const fix = `unset ${chosen?.variable ?? "JAX_PLATFORMS"}`;
      if (list === "" && kind !== "cpu")
        return warn("JAX_PLATFORMS is empty, which turns any failure of the device into a fall back to the CPU", fix);
      if (!chosen) return undefined;
      const setting = `${chosen.variable}=${env[chosen.variable]}`;
      const misspelt = list
        ?.split(",")
        .find((name) => name !== name.trim().toLowerCase() && KNOWN_PLATFORMS.includes(name.trim().toLowerCase()));
      if (misspelt !== undefined) {
        const tidy = list?.replace(/\s/g, "").toLowerCase();
        return fail(
          `JAX does not know "${misspelt}": it wants lower case and no spaces`,
          `export JAX_PLATFORMS=${tidy}`,
        );
      }
      if (wanted.includes(chosen.platform ?? "")) return pass(`${setting} selects this device`);
      if (chosen.platform === "cpu") return fallsBack(`${setting} makes JAX use the CPU, with no warning`, fix);
      return fail(`${setting} asks for another platform than ${kind}, which is what there is`, fix);
    },
  };
}
