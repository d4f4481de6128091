import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, renameSync, rmSync } from "node:fs";

// The build copies ONNX Runtime out of this package, and tests and benchmarks compare with it. It is not among the
// devDependencies, because its install script downloads the CUDA providers. npm 10 cannot skip one package's script, and
// npm 11 warns of the setting by which the script skips itself.

export const ORT_PACKAGE = "node_modules/onnxruntime-node";
/** That of onnxruntime-common too, which it imports. */
export const ORT_VERSION: string = JSON.parse(readFileSync("package.json", "utf8")).devDependencies[
  "onnxruntime-common"
];
/** From `npm view onnxruntime-node@VERSION dist.integrity`. */
const INTEGRITY = "sha512-ijnSghbDHVWaQ2nDPmVccPlCHI8kH1Mx1aJ4a/qzRP16bBcVs4E3EqZQKZCkhWnbqN1tuQWxagimFtDpbPYYQw==";

/** Has npm fetch the package, and unpacks it where npm would, unless it is there already. */
export function unpackOnnxRuntimeNode(): void {
  const manifest = `${ORT_PACKAGE}/package.json`;
  if (existsSync(manifest) && JSON.parse(readFileSync(manifest, "utf8")).version === ORT_VERSION) return;

  const stage = mkdtempSync("node_modules/.onnxruntime-node-");
  try {
    // An npm that has started this build passes its own flags on, so --dry-run is taken back.
    const flags = ["--json", "--prefer-offline", "--no-dry-run", "--pack-destination", stage];
    const packed = execFileSync("npm", ["pack", `onnxruntime-node@${ORT_VERSION}`, ...flags], { encoding: "utf8" });
    const [{ filename, integrity }] = JSON.parse(packed);
    if (integrity !== INTEGRITY)
      throw new Error(`${filename} has the hash ${integrity}, not that in ${import.meta.filename}`);
    const otherSystems = ["--exclude=darwin", "--exclude=win32"];
    execFileSync("tar", ["-xzf", `${stage}/${filename}`, "-C", stage, "--no-same-owner", ...otherSystems]);
    rmSync(ORT_PACKAGE, { recursive: true, force: true });
    renameSync(`${stage}/package`, ORT_PACKAGE);
  } finally {
    rmSync(stage, { recursive: true, force: true });
  }
}
