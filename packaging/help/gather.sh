#!/bin/sh
# gather.sh OUT [EMULATOR...] FOVEA: writes the overview, then each command's help under a line "== COMMAND".
set -eu
out=$1
shift
overview=$("$@" --help)
{
    printf '%s\n' "$overview"
    for command in $(printf '%s\n' "$overview" | sed -n '/^Commands:$/,/^$/s/^  \([a-z-]*\) .*/\1/p'); do
        echo "== $command"
        "$@" "$command" --help
    done
} >"$out.part"
mv "$out.part" "$out"
