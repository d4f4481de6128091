import type { Shell } from "./shell.js";

const script = `function __chipmux_complete
    command -q chipmux; or return
    set -l words (commandline -opc | string escape)
    set -l current (commandline -ct)
    set -l answer (printf '%s\\0' $words "$current" | command chipmux completion fish --candidates 2>/dev/null)
    switch "$answer[1]"
        case words
            string join \\n -- $answer[2..]
        # For a command that it does not know, fish completes paths.
        case files
            complete -C "__chipmux_paths $current"
        case folders
            complete -C "__chipmux_paths $current" | string match -r '.*/$'
        case 'command *'
            set -l at (string split ' ' $answer[1])[2]
            complete -C (string join ' ' -- $words[$at..] "$current")
    end
end
complete -c chipmux -f -a '(__chipmux_complete)'
`;

export const fish: Shell = {
  script,
  read: (words) => ({
    words,
    placeOf: (index) => index + 1,
    format: ({ text, description }) => `${text}\t${description}`,
  }),
};
