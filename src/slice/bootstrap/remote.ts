import * as v from "valibot";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { lastLine, shellJoin, shellQuote } from "../../common/text.js";

export const remoteSchema = v.object({
  /** For messages. */
  name: v.string(),
  via: v.picklist(["ssh", "gcloud"]),
  /** The command that would open a shell there. */
  login: v.array(v.string()),
});
export type Remote = v.InferOutput<typeof remoteSchema>;

/** Nobody could answer a prompt from each of many hosts, and a host that vanishes must not hang us. */
const SSH_OPTIONS = ["BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=10"].map((option) => `-o${option}`);

/** @param ssh A shell command, as in `GIT_SSH_COMMAND`. */
export function sshRemote(destination: string, ssh = "ssh"): Remote {
  if (destination.startsWith("-")) throw usageError(`"${destination}" is not a host`, "Write HOST or USER@HOST.");
  // It may name files from here, and is run again by later commands.
  const script = `cd ${shellQuote(process.cwd())} 2>/dev/null; ${ssh} "$@"`;
  return { name: destination, via: "ssh", login: ["sh", "-c", script, "sh", destination] };
}

/** @param script For `sh`, whatever the user's own shell is. */
export function loginCommand({ via, login }: Remote, sshFlags: readonly string[], script?: string): string[] {
  const flags = [...SSH_OPTIONS, ...sshFlags];
  const commands = script === undefined ? [] : [shellJoin(["sh", "-c", script])];
  return via === "ssh"
    ? [...login, ...flags, ...commands]
    : [...login, ...commands.map((command) => `--command=${command}`), "--", ...flags];
}

export function loginError({ name, via }: Remote, stderr: string): ChipmuxError {
  const fix =
    via === "ssh"
      ? `Make \`ssh ${name} true\` work with no prompt. For new hosts: --ssh 'ssh -o StrictHostKeyChecking=accept-new'`
      : "Make `gcloud compute tpus tpu-vm ssh` work with no prompt; a key with a passphrase needs ssh-add.";
  return new ChipmuxError("CLUSTER_UNREACHABLE", `${name}: ${lastLine(stderr).trim() || "the connection failed"}`, fix);
}
