#!/bin/bash
# ccache finds an object by the output of this command: ccache_preprocess.sh COMPILER ARGUMENT... -E SOURCE
# `nvcc -E` shows a unit as one architecture sees it. An edit to the host's part, or to another
# architecture's, would go unnoticed. So this prints every preprocessing pass of the real compile.
# On a failure, ccache compiles the unit and stores nothing. No preprocessor sees the assembler's includes.
case ${*: -1} in *.S | *.sx) exit 1 ;; esac
[[ ${1##*/} == *nvcc* ]] || exec "$@"
set -eo pipefail

command=()
while (($#)); do
  case $1 in
    -E) command+=(-c) ;;
    -o) exec >"$2" && shift ;;
    *) command+=("$1") ;;
  esac
  shift
done
# ccache keeps this flag from the preprocessor, though it defines a macro.
if grep -qzxE -e '-dc|--device-c' "/proc/$PPID/cmdline"; then command+=(-rdc=true); fi

steps=$("${command[@]}" --dryrun 2>&1)
passes=0
while IFS= read -r step; do
  case $step in
    '#$ PATH='*) PATH=${step#*=} ;;
    '#$ '*' -E '*' -o "'*.ii'"'*)
      step=${step#'#$ '}
      /bin/sh -c "${step% -o \"*}" </dev/null
      passes=$((passes + 1))
      ;;
  esac
done <<<"$steps"
((passes))
