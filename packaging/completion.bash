# shellcheck shell=bash
# Completion for bash. Commands and options come from the program's help, so that the two cannot differ.
_rbpf() {
  local program=$1 current=$2 previous=$3 words=
  if ((COMP_CWORD == 1)); then
    words=$("$program" --help | sed -n '/^Subcommands:/,$s/^  \([a-z][a-z]*\).*/\1/p')
  elif [[ $previous == -p || $previous == --pid ]]; then
    words=$(find /proc/[0-9]*/exe -lname '*/ruby*' 2>/dev/null | cut -d / -f 3)
  elif [[ $current == -* && " ${COMP_WORDS[*]:0:COMP_CWORD} " != *" -- "* ]]; then
    words=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^  \(-.,\)\{0,1\}\(--[a-z-]*\).*/\2/p')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _rbpf rbpf
