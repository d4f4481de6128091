export type { ConformanceResult } from "./common/conformance.js";
export { supportedOperators } from "./compute/conformance/operators.js";
export { checkAccelerator } from "./compute/conformance/rules.js";
export { checkVendor } from "./lease/vendor-conformance.js";
