import { writeFileSync } from "node:fs";
import { groupBy } from "../src/common/collections.js";
import { supportedOperators } from "../src/conformance.js";
import { Accelerator } from "../src/index.js";

// Writes the table of operators by trying each one. With a path, it writes there instead of into the docs.

using device = new Accelerator("cpu:0");
const { tensorDTypes } = device.capabilities;
const row = (cells: readonly string[]) => `| ${cells.join(" | ")} |`;

const groups = [...groupBy(Object.entries(supportedOperators(device)), ([, dtypes]) => dtypes.join())];
const rows = groups.map(([dtypes, operators]) => {
  const names = operators.map(([name]) => `\`${name}\``).sort();
  return row([names.join(", "), ...tensorDTypes.map((dtype) => (dtypes.split(",").includes(dtype) ? "✓" : ""))]);
});

const page = `# Operators

The dtypes in which \`${device.id}\` computes each [tensor](tensors.md) operator, when all its operands but indices have that
dtype. An empty cell is an \`UNSUPPORTED\` error. Views work in every dtype, and a form with an underscore in those of its
operator. The names with \`nn.\` are [layers and losses](nn.md). One that ends in \`2d\` stands for its 1d and 3d forms too,
and the nearest modes of \`nn.interpolate\` take any dtype. A Vector Engine [lacks some](vector-engine.md#operators).

${row(["Operators", ...tensorDTypes])}
${row(["---", ...tensorDTypes.map(() => ":-:")])}
${rows.join("\n")}

\`npm run docs\` generates this page by trying each pair. \`supportedOperators(accelerator)\`, from \`chipmux/conformance\`,
does the same for any device.
`;
writeFileSync(process.argv[2] ?? "docs/reference/operators.md", page);
