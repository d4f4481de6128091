import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { ORT_SONAME, ortLibraryPath } from "../src/compute/drivers/ort/library.js";
import { ORT_PACKAGE, ORT_VERSION } from "./onnxruntime-node.js";

const UPSTREAM_SONAME = "libonnxruntime.so.1";
const BUNDLED_LICENCES = {
  "@renovatebot/pep440": "LICENSE",
  ignore: "LICENSE-MIT",
  // Its binary is in the standalone archive, and that package of its carries no licence.
  koffi: "LICENSE.txt",
  "lru-cache": "LICENSE.md",
  "modern-tar": "LICENSE",
  pbf: "LICENSE",
  "protocol-buffers-schema": "LICENSE",
  valibot: "LICENSE.md",
};

const read = (path: string) => readFileSync(path, "utf8");

/**
 * Copies ONNX Runtime's libraries under a soname of our own. The loader tells libraries apart by that name, so an
 * application's own onnxruntime-node would otherwise be given our copy, of whatever version, and share its settings.
 */
export function embedOnnxRuntime(): void {
  for (const arch of ["x64", "arm64"]) {
    const library = readFileSync(`${ORT_PACKAGE}/bin/napi-v6/linux/${arch}/${UPSTREAM_SONAME}`);
    const position = library.indexOf(`\0${UPSTREAM_SONAME}\0`);
    if (position < 0) throw new Error(`ONNX Runtime for ${arch} is no longer called ${UPSTREAM_SONAME}`);
    library.write(ORT_SONAME, position + 1, UPSTREAM_SONAME.length);
    mkdirSync(dirname(ortLibraryPath(arch)), { recursive: true });
    writeFileSync(ortLibraryPath(arch), library);
  }
}

export function writeNotices(): void {
  const bundled = Object.entries(BUNDLED_LICENCES).map(
    ([name, file]) => `## ${name}\n\n${read(`node_modules/${name}/${file}`)}`,
  );
  // onnxruntime-node declares the MIT licence, but does not carry its text.
  const mit = read("node_modules/valibot/LICENSE.md").replace(/^Copyright.*/m, "Copyright (c) Microsoft Corporation");
  const components = `https://github.com/microsoft/onnxruntime/blob/v${ORT_VERSION}/ThirdPartyNotices.txt`;
  const ort = `## ONNX Runtime ${ORT_VERSION}\n\nChanged only in its soname. Its components: ${components}\n\n${mit}`;
  writeFileSync("dist/NOTICES.md", ["# Software included in this package\n", ort, ...bundled].join("\n"));
}
