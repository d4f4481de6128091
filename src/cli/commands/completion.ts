import { readFileSync } from "node:fs";
import { usageError } from "../../common/errors.js";
import { listChoices } from "../../common/text.js";
import { defineCommand } from "../command.js";
import { bash } from "../completion/bash.js";
import { complete } from "../completion/complete.js";
import { fish } from "../completion/fish.js";
import { formatAnswer, type Shell, unquote } from "../completion/shell.js";
import { zsh } from "../completion/zsh.js";
import { COMMANDS } from "../dispatch.js";
import { STDOUT, write } from "../output.js";

const SHELLS = new Map(Object.entries({ bash, zsh, fish }));

export const command = defineCommand({
  usage: [...SHELLS.keys()].join("|"),
  details:
    "Add the line for your shell to its start-up file:\n" +
    '  ~/.bashrc                   eval "$(chipmux completion bash)"\n' +
    '  ~/.zshrc, after compinit    eval "$(chipmux completion zsh)"\n' +
    "  ~/.config/fish/config.fish  chipmux completion fish | source",
  flags: { candidates: { help: "used by the script: read a command line from stdin, and print what may come next" } },
  mostOperands: 1,
  async run({ candidates }, [name = ""]) {
    const shell = SHELLS.get(name.trim().toLowerCase());
    if (!shell)
      throw usageError(
        `completion needs a shell: ${listChoices([...SHELLS.keys()])}`,
        "See `chipmux completion --help`.",
      );
    write(STDOUT, candidates ? await answer(shell) : shell.script);
    return 0;
  },
});

async function answer(shell: Shell): Promise<string> {
  const question = shell.read(readFileSync(0, "utf8").split("\0").slice(0, -1));
  const words = question.words.slice(1).map((word) => unquote(word).text);
  return `${formatAnswer(await complete(COMMANDS, words), question).join("\n")}\n`;
}
