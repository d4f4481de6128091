import type { Shell } from "./shell.js";

const script = `#compdef chipmux
_chipmux() {
  local -a answer candidates
  answer=("\${(@f)$(
    printf '%s\\0' "\${(@)words[1,CURRENT-1]}" "$compstate[quote]$PREFIX" |
      command chipmux completion zsh --candidates 2>/dev/null
  )}")
  candidates=("\${(@)answer[2,-1]}")
  case $answer[1] in
    words) _describe chipmux candidates ;;
    files) _files || { compset -P 1 '*=' && _files } ;;
    folders) compset -P 1 '--*='; _files -/ ;;
    command*) compset -n \${answer[1]#* }; _normal ;;
    *) return 1 ;;
  esac
}
# As a file in $fpath, this is run at the first Tab.
if [[ $funcstack[1] == _chipmux ]]; then _chipmux "$@"; else compdef _chipmux chipmux; fi
`;

export const zsh: Shell = {
  script,
  read: (words) => ({
    words,
    placeOf: (index) => index + 1,
    format: ({ text, description }) =>
      [text, description || []]
        .flat()
        .map((part) => part.replace(/[\\:]/g, "\\$&"))
        .join(":"),
  }),
};
