import { type Shell, unquote } from "./shell.js";

/** The `COMP_TYPE` of a second Tab, which only lists. */
const LISTING = "63";

const script = `_chipmux() {
  local answer at
  mapfile -t answer < <(
    printf '%s\\0' "\${COMP_TYPE-}" "\${COMP_LINE:0:COMP_POINT}" "\${2-}" "\${COMP_WORDS[@]:0:COMP_CWORD}" |
      command chipmux completion bash --candidates 2>/dev/null
  )
  COMPREPLY=("\${answer[@]:1}")
  case \${answer[0]-} in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
    command*)
      at=\${answer[0]#* }
      # The bash-completion package knows other programs' arguments.
      if declare -F _command_offset >/dev/null; then
        _command_offset "$at"
      elif ((at == COMP_CWORD)); then
        compopt -o filenames
        mapfile -t COMPREPLY < <(compgen -c -- "\${2-}")
      else
        compopt -o default
      fi
      ;;
  esac
}
complete -F _chipmux chipmux
`;

/** Bash splits words at `:` and `=` too, replaces only the last piece, and inserts a candidate without quoting it. */
export const bash: Shell = {
  script,
  read([type, line = "", lastPiece = "", ...pieces]) {
    const { words, places } = joinPieces(line, pieces);
    const current = words.at(-1) as string;
    const kept = unquote(current.slice(0, current.length - lastPiece.length));
    return {
      words,
      placeOf: (index) => places[index] as number,
      format({ text, description }) {
        if (type === LISTING) return description ? `${text}  (${description})` : text;
        return quoteWithin(kept.openQuote, text.slice(kept.text.length));
      },
    };
  },
};

/**
 * Pieces with no space between them on the line are one word.
 * @param pieces Those before the one at the cursor.
 * @returns The words, and the index of each one's first piece.
 */
function joinPieces(line: string, pieces: string[]): { words: string[]; places: number[] } {
  const [words, places]: [string[], number[]] = [[], []];
  let rest = line;
  for (const [place, piece] of [...pieces, undefined].entries()) {
    const trimmed = rest.trimStart();
    const text = piece ?? trimmed;
    if (place === 0 || trimmed !== rest) {
      words.push(text);
      places.push(place);
    } else words[words.length - 1] += text;
    rest = trimmed.slice(text.length);
  }
  return { words, places };
}

function quoteWithin(openQuote: string, text: string): string {
  if (openQuote === "") return text.replace(/[^\p{L}\p{N}_@%+=:,./-]/gu, "\\$&");
  // Between double quotes, a backslash before ! would stay in the word.
  const quoted =
    openQuote === "'" ? text.replaceAll("'", "'\\''") : text.replace(/[$`"\\]/g, "\\$&").replaceAll("!", '"\\!"');
  // Readline closes the quote, unless the text ends in that character already.
  return quoted.endsWith(openQuote) ? quoted + openQuote : quoted;
}
