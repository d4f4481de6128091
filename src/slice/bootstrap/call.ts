import { createReadStream } from "node:fs";
import { machine } from "node:os";
import { Readable } from "node:stream";
import { ChipmuxError } from "../../common/errors.js";
import { lastLine } from "../../common/text.js";
import type { StandaloneArchive } from "../../export/standalone/pack.js";
import { execute, type Finished } from "./execute.js";
import { type Calls, REPLY_MARK, type Reply, type RequestOf, type ResultOf } from "./protocol.js";
import { loginCommand, loginError, type Remote } from "./remote.js";

const NOT_INSTALLED = 97;
const SSH_FAILED = 255;
/** The rest of stderr is the chatter of ssh, gcloud and login scripts. */
const PIP_COMPLAINT = /(?<=^ERROR: ).*|No module named .*/gm;
/** Runs one of `Calls` on a host, and first sends it the archive if it lacks that. Tokens travel on stdin. */
export async function callHost<Name extends keyof Calls>(
  remote: Remote,
  archive: StandaloneArchive,
  name: Name,
  request: RequestOf<Name>,
): Promise<ResultOf<Name>> {
  // Where `slice run` looks too, so that it need not send its own.
  const locate = `runtimes="\${CHIPMUX_CACHE_DIR:-\${XDG_CACHE_HOME:-$HOME/.cache}/chipmux}/runtimes"; top="$runtimes/${archive.hash}"`;
  const run = (script: string, input: Readable) => execute(loginCommand(remote, ["-T"], `${locate}; ${script}`), input);
  const call = () =>
    run(
      `[ -d "$top" ] || exit ${NOT_INSTALLED}; exec "$top/node/bin/node" "$top/dist/slice-bootstrap.js" ${name}`,
      Readable.from([JSON.stringify(request)]),
    );

  let outcome = await call();
  if (outcome.code === NOT_INSTALLED) {
    const installed = await run(INSTALL, createReadStream(archive.path));
    if (installed.code !== 0) throw failure(remote, installed);
    outcome = await call();
  }
  const line = outcome.stdout.split("\n").find((candidate) => candidate.startsWith(REPLY_MARK));
  if (line === undefined) throw failure(remote, outcome);
  const reply: Reply<ResultOf<Name>> = JSON.parse(line.slice(REPLY_MARK.length));
  if ("result" in reply) return reply.result;
  const { code, message, fix } = reply.error;
  const complaint = outcome.stderr.match(PIP_COMPLAINT)?.at(-1);
  throw new ChipmuxError(code, `${remote.name}: ${message}${complaint ? ` (${complaint})` : ""}`, fix);
}

/** It is renamed into place, so a folder that exists is whole. Losing the race to another sender is no failure. */
const INSTALL = [
  "set -e",
  `[ "$(uname -m)" = ${machine()} ] || { echo "it is $(uname -m), and this chipmux is for ${machine()}" >&2; exit 1; }`,
  'mkdir -p "$runtimes"',
  'stage=$(mktemp -d "$runtimes/.XXXXXX")',
  'trap "rm -rf \\"\\$stage\\"" EXIT',
  'tar -xzmf - -C "$stage"',
  'mv -T "$stage/chipmux" "$top" || [ -d "$top" ]',
].join("; ");

function failure(remote: Remote, { code, stderr }: Finished): ChipmuxError {
  if (code === SSH_FAILED || /^ERROR: \(gcloud/m.test(stderr)) return loginError(remote, stderr);
  const fix = "A host needs this machine's architecture, glibc 2.28, tar, and 200 MB in its home folder.";
  return new ChipmuxError(
    "CLUSTER_FAILED",
    `${remote.name}: chipmux does not run there: ${lastLine(stderr).trim() || `exit code ${code}`}`,
    fix,
  );
}
