import { copyFileSync, mkdirSync, rmSync } from "node:fs";
import { packageVersion } from "../src/common/package.js";
import { packStandalone } from "../src/export/standalone/pack.js";

const FOLDER = "dist-standalone";

const { path } = await packStandalone();
const output = `${FOLDER}/chipmux-${packageVersion()}-linux-${process.arch}.tar.gz`;
rmSync(FOLDER, { recursive: true, force: true });
mkdirSync(FOLDER);
copyFileSync(path, output);
console.log(output);
