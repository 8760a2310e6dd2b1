#!/bin/sh
# Stands for ptxas and nvlink under XLA. The "cubin" that it makes is the PTX itself.
[ "$1" = --version ] && exec echo "Cuda compilation tools, release 12.9, V12.9.86"
while [ $# -gt 0 ]; do
    case $1 in
        -o) output=$2 && shift ;;
        -*) ;;
        *) [ -f "$1" ] && inputs="$inputs $1" ;;
    esac
    shift
done
# With no output, XLA is asking which versions of PTX it may write.
[ "$output" ] || exec "$STAND_IN_REAL_PTXAS" --list-version
{ cat $inputs | tr -d '\0' && printf '\0'; } > "$output"
