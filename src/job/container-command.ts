import { usageError } from "../common/errors.js";

/** The long options of `docker run` and `podman run` that take no value. */
const SWITCHES = new Set(
  `detach disable-content-trust env-host help http-proxy init interactive no-healthcheck no-hostname no-hosts
   oom-kill-disable passwd privileged publish-all quiet read-only read-only-tmpfs replace rm rmi rootfs sig-proxy
   tls-verify tty unsetenv-all use-api-socket`.split(/\s+/),
);
const ENGINE = /(docker|podman)[^/]*$/;
/** These too can be followed by `run`. */
const OTHER_COMMANDS = ["exec", "compose"];
const SHORT_SWITCHES = /^-[diPqt]*/;

/** A command such as `podman --root /data run --rm IMAGE python train.py`. */
export interface ContainerCommand {
  /** What comes before `run`, less the `container` of `docker container run`. */
  engine: string[];
  /** What comes after it. */
  rest: string[];
  /** The long options before the image, by name, with `-d` as `detach`. */
  options: Map<string, string>;
}

export function parseContainerCommand(command: readonly string[]): ContainerCommand {
  const at = command.indexOf("run");
  const before = command.slice(0, Math.max(at, 0));
  if (!before.some((word) => ENGINE.test(word)) || before.some((word) => OTHER_COMMANDS.includes(word))) {
    const example = "For example: chipmux container --chips 2 -- docker run --rm IMAGE python train.py";
    throw usageError("the command must be a `docker run` or a `podman run`", example);
  }
  const rest = command.slice(at + 1);
  const options = longOptions(rest);
  if ((options.get("restart") ?? "no") !== "no") {
    const fix = "Leave it out, and have a service manager restart `chipmux container` instead.";
    throw usageError("--restart would start the container again after its lease has ended", fix);
  }
  return { engine: command.slice(0, command[at - 1] === "container" ? at - 1 : at), rest, options };
}

/** Stops at the image, because the words after it are the program's own. */
function longOptions(words: readonly string[]): Map<string, string> {
  const options = new Map<string, string>();
  for (let at = 0; words[at]?.startsWith("-") && words[at] !== "--"; at++) {
    const word = words[at] as string;
    const [, name, inline] = word.match(/^--([^=]+)(?:=(.*))?$/s) ?? [];
    if (name !== undefined) options.set(name, inline ?? (SWITCHES.has(name) ? "true" : (words[++at] ?? "")));
    else if (word.replace(SHORT_SWITCHES, "").length === 1) at++;
    if (SHORT_SWITCHES.exec(word)?.[0].includes("d")) options.set("detach", "true");
  }
  return options;
}
