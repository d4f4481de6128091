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

This page lists every [tensor](tensors.md) operator, and the dtypes in which \`${device.id}\` computes it. A tick means that the
operator works when all its operands, apart from indices, have that dtype. An empty cell means that it throws \`UNSUPPORTED\`.

- Views work in every dtype. An in-place form, such as \`add_\`, has the dtypes of its operator.
- Names that start with \`nn.\` are [layers and losses](nn.md). A \`2d\` name also covers the 1d and 3d forms.
- The nearest modes of \`nn.interpolate\` take any dtype.
- A Vector Engine [lacks some operators](vector-engine.md#operators).

${row(["Operators", ...tensorDTypes])}
${row(["---", ...tensorDTypes.map(() => ":-:")])}
${rows.join("\n")}

\`npm run docs\` generates this page by trying each pair. \`supportedOperators(accelerator)\`, from \`chipmux/conformance\`,
does the same for any device.
`;
writeFileSync(process.argv[2] ?? "docs/reference/operators.md", page);
