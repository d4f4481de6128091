import { importModule, packagePath } from "../src/common/package.js";
import type * as Library from "../src/index.js";
import type * as Layers from "../src/nn.js";

/** The build, as users get it. */
export const chipmux: typeof Library = await importModule(packagePath("dist/index.js"));
export const nn: typeof Layers = await importModule(packagePath("dist/nn.js"));
