import { execFileSync } from "node:child_process";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

const ASK = "import os, sys; print(os.path.realpath(sys.executable), 'python%d.%d' % sys.version_info[:2], sep='\\n')";
const [REAL_PYTHON = "", LIBRARY_FOLDER] = execFileSync("python3", ["-c", ASK], { encoding: "utf8" }).split("\n");

export interface PackageSpec {
  requires?: string[];
  /** Path → content, from `site-packages`. */
  files?: Record<string, string>;
  headers?: string;
  folder?: string;
}

/** A real virtual environment, in which packages are only their metadata and files. */
export class Venv {
  readonly python: string;
  readonly packages: string;

  constructor(readonly folder: string) {
    this.python = `${folder}/bin/python`;
    this.packages = `${folder}/lib/${LIBRARY_FOLDER}/site-packages`;
    for (const path of [`${folder}/bin`, this.packages]) mkdirSync(path, { recursive: true });
    symlinkSync(REAL_PYTHON, this.python);
    writeFileSync(`${folder}/pyvenv.cfg`, `home = ${dirname(REAL_PYTHON)}\ninclude-system-site-packages = false\n`);
  }

  metadataOf(name: string, version: string, folder = this.packages): string {
    return `${folder}/${name.replaceAll("-", "_")}-${version}.dist-info`;
  }

  add(
    name: string,
    version: string,
    { requires = [], files = {}, headers = "", folder = this.packages }: PackageSpec = {},
  ): this {
    const metadata = this.metadataOf(name, version, folder);
    const contents = {
      [`${metadata}/METADATA`]: `Name: ${name}\nVersion: ${version}\n${headers}${requires.map((line) => `Requires-Dist: ${line}\n`).join("")}\nRequires-Dist: only-quoted\n`,
      [`${metadata}/RECORD`]: Object.entries(files)
        .map(([path, text]) => `${path},sha256=x,${text.length}\n`)
        .join(""),
      ...Object.fromEntries(Object.entries(files).map(([path, text]) => [`${folder}/${path}`, text])),
    };
    for (const [path, text] of Object.entries(contents)) {
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, text);
    }
    return this;
  }

  addLibtpu(version = "0.0.42", name = "libtpu"): this {
    return this.add(name, version, { files: { "libtpu/libtpu.so": "ELF" } });
  }

  /** Without libtpu. Importing it is an error, unless a test gives it other code. */
  addJax(version = "0.10.2", code = "raise SystemExit('the doctor imported JAX')"): this {
    const extras = ['libtpu==0.0.42.*; extra == "tpu"', `jax-cuda12-plugin[with-cuda]==${version}; extra == "cuda12"`];
    this.add("jax", version, { requires: [`jaxlib==${version}`, ...extras], files: { "jax/__init__.py": code } });
    return this.add("jaxlib", version, { files: { "jaxlib/_jax.so": "ELF" } });
  }

  addTorch(version = "2.9.0", cuda = "'12.8'"): this {
    return this.add("torch", version, { files: { "torch/version.py": `cuda: Optional[str] = ${cuda}\n` } });
  }

  addTorchXla(version = "2.9.0"): this {
    return this.add("torch-xla", version, { requires: ['libtpu==0.0.21; extra == "tpu"'] }).addTorch(version);
  }
}
