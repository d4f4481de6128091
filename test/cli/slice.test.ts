import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { expectRefusal, simulate } from "../support/host.js";

// What `slice` commands do before they reach a cluster. test/interop/slice.test.ts has the rest, on real Ray.

/** A server that gives these answers, by path. @returns Its address. */
async function serve(answers: Record<string, string>) {
  const server = createServer(({ url = "" }, response) =>
    response.writeHead(url in answers ? 200 : 404).end(answers[url]),
  );
  onTestFinished(() => void server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { server, address: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

test("an address that leads to nothing, to something else or to an old Ray is named", async () => {
  const host = simulate("cpu");
  const run = (address: string) => host.chipmux(`slice run --address ${address}`, ["true"]);
  const other = await serve({ "/api/version": "<html>" });
  expectRefusal(await run(other.address), 1, /not Ray's\n.*address of Ray's dashboard/);
  await once(other.server.close(), "close");
  expectRefusal(await run(other.address), 1, /cannot reach Ray's dashboard at http:\/\/127.0.0.1:\d+ .*ECONNREFUSED/);

  const old = await serve({ "/api/version": '{"ray_version": "2.9.3"}' });
  expectRefusal(await run(old.address), 1, /has Ray 2\.9\.3, and chipmux needs 2\.53 or later/);
  expectRefusal(await run("ftp://head"), 2, /not the address of a Ray dashboard/);
});

test("a cluster that needs a token says where none was found", async () => {
  const host = simulate("cpu");
  const { address } = await serve({ "/api/authentication_mode": '{"authentication_mode": "token"}' });
  const list = (path: string) =>
    host.chipmux("slice ls", [], { env: { RAY_ADDRESS: address, RAY_AUTH_TOKEN_PATH: path } });
  expectRefusal(await list("absent"), 1, /needs a token, and absent cannot be read/);
  expectRefusal(await list(host.write("blank", "\r\n")), 1, /blank does not hold one/);
});

test("the upload is what git would keep, and what .chipmuxignore lets through", async () => {
  const host = simulate("cpu");
  const files = ["train.py", "a.log", "data/x", "dist/out.js", "sub/keep.log", "sub/b.log", "two words", ".git/HEAD"];
  for (const name of files) host.write(name, "");
  host.write(".gitignore", "\uFEFF*.log\r\n\r\n# big\r\ndata/\r\ndist\r\n");
  host.write("sub/.gitignore", "!keep.log\n");
  host.write(".chipmuxignore", "!dist\n");
  const { stdout } = await host.chipmux("slice run --dry-run --type v6e-32 --slices 2", ["true"], {
    env: { CHIPMUX_CACHE_DIR: `${host.root}/cache` },
  });
  expect(stdout).toContain("16 ranks on 2 v6e-32 slices");
  expect(stdout.match(/(?<=^ {2})(?!.*ignore).*/gm)).toEqual(["dist/out.js", "sub/keep.log", "train.py", "two words"]);
});

test("in a repository, the upload follows git's own exclusions and keeps what is tracked", async () => {
  const host = simulate("cpu");
  const home = `${host.root}/home`;
  const files = [
    ".env",
    "notes",
    "config.json",
    "result.json",
    "dist/out.js",
    "new/a.json",
    "new/a.py",
    "lib/b.o",
    "lib/b.c",
  ];
  for (const name of files) host.write(name, "");
  host.write(".gitignore", "*.json\ndist\n");
  host.write("lib/.gitignore", "*.o\n");
  host.write(".chipmuxignore", "!dist\n");
  host.tree.file("/config/git/ignore", ".env\n");
  for (const args of ["init -q", "init -q lib", "add -f config.json"])
    execFileSync("git", args.split(" "), { cwd: home });
  host.write(".git/info/exclude", "notes\n");
  symlinkSync("../shared", `${home}/shared`);
  const { stdout, stderr } = await host.chipmux("slice run --dry-run --type v4-16", ["true"], {
    env: { CHIPMUX_CACHE_DIR: `${host.root}/cache`, HOME: host.root, XDG_CONFIG_HOME: `${host.root}/config` },
  });
  expect(stdout.match(/(?<=^ {2})(?!.*ignore).*/gm)).toEqual([
    "config.json",
    "dist/out.js",
    "lib/b.c",
    "new/a.py",
    "shared",
  ]);
  expect(stderr).toContain("the link shared leads out of the upload");
});

test("a file whose name is not UTF-8 is refused as such", async () => {
  const host = simulate("cpu");
  writeFileSync(Buffer.from(`${host.root}/home/caf\xe9`, "latin1"), "");
  expectRefusal(await host.chipmux("slice run", ["true"]), 1, /caf.*\n.*not UTF-8/);
});

test("an oversized upload names its largest part, with no cluster asked", async () => {
  const host = simulate("cpu");
  truncateSync(host.write("checkpoints/step-1", ""), 2 ** 34);
  expectRefusal(await host.chipmux("slice run", ["true"]), 2, /more than the 100 MiB.*\n.*such as checkpoints/);
});

test.each([
  ["--type v6e-33", /v6e-32/],
  ["--slices 0", /--slices/],
  ["--wait 1m --no-wait", /contradicts/],
  ["--env 1X=y", /not a variable's name/],
  ["--env UNSET_HERE", /has no value/],
  ["--ranks 3-1", /not a list of ranks/],
  ["--preempt-signal loud", /no signal "loud"/],
  ["--host-timeout 1s", /would lose healthy hosts/],
])("slice run %s is refused", async (flags, message) => {
  expectRefusal(await simulate("cpu").chipmux(`slice run ${flags}`, ["true"]), 2, message);
});
