#!/bin/bash
# In a shard, ccache is turned off and hands each command to this script: launcher.sh COMPILER ARGUMENT...
# A unit of this shard's share is compiled through ccache, which stores the object. Every unit then gets a
# placeholder, outside ccache, so that links pass whatever the other shards hold.
here=${0%/*}
source "$here/share" # sets INDEX, COUNT, and the arrays OWNER and NEEDED

source_file="" object="" dependencies="" compiles="" previous=""
for word in "${@:2}"; do
  case $previous:$word in
    -o:*) object=$word ;;
    -MF:* | --dependency-output:*) dependencies=$word ;;
    -MT:* | -MQ:* | -include:*) ;;
    *:-c | *:-dc | *:--compile | *:--device-c) compiles=yes ;;
    *:-*) ;;
    *.c | *.cc | *.cpp | *.cxx | *.c++ | *.C | *.cu | *.hip) source_file=$word ;;
  esac
  previous=$word
done
[[ -n $compiles && -n $source_file ]] || exec "$@"
name=${source_file##*/}
object=${object:-${name%.*}.o}
unit=$(realpath --no-symlinks --relative-base="$SRC_DIR" -- "$source_file")

# The build system acts on the result of a probe, and the compiler reads a precompiled header.
case $unit:$PWD/$object in
  /* | *conftest* | *CMakeScratch* | *CMakeTmp* | *CompilerId* | *meson-private* | *.[gp]ch) exec "$@" ;;
esac

owner=${OWNER[$unit]:-$(($(cksum <<<"$unit" | cut -d' ' -f1) % COUNT + 1))}
if [[ $owner == "$INDEX" || -n ${NEEDED[$unit]:-} ]]; then
  result=$(mktemp -p "$here") start=${EPOCHREALTIME/[.,]/}
  env -u CCACHE_DISABLE CCACHE_NODISABLE=1 CCACHE_PREFIX= CCACHE_STATSLOG="$result" ccache "$@"
  status=$? outcome=uncached
  grep -q cache_miss "$result" && outcome=compiled
  grep -q cache_hit "$result" && outcome=cached
  ((status == 0)) || outcome=failed
  printf '%s\t%s\t%s\n' $outcome $(((${EPOCHREALTIME/[.,]/} - start) / 1000)) "$unit" >>"$here/events"
  [[ $status == 0 && -z ${NEEDED[$unit]:-} ]] || exit $status
else
  printf 'left\t0\t%s\n' "$unit" >>"$here/events"
  [[ -z $dependencies ]] || echo "$object:" >"$dependencies"
fi

# A program that is linked from placeholders names their units if the build runs it, and fails.
number=$(cksum <<<"$unit" | cut -d' ' -f1)
echo "$unit" >"$here/unit-$number"
IN_COMPILER_WRAPPER=1 exec ${CC:-cc} -x c -fPIC -w -c -o "$object" - <<END
#include <unistd.h>
__attribute__((weak, visibility("default"))) int gpuforge_has_run;
__attribute__((weak)) int main(void) { gpuforge_has_run = 1; return 1; }
__attribute__((destructor)) static void report(void) {
  if (gpuforge_has_run) link("$here/unit-$number", "$here/ran-$number");
}
END
