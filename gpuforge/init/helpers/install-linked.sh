#!/bin/bash
# install-linked.sh FOLDER STAMP: installs each shared library that an installed file links, and that the build
# left in FOLDER. Only files that were written after the file STAMP count. Such a project works where it was
# built, but its package would not load.
set -euo pipefail

# An installer may keep the time at which a file was written, but not that of its last status change.
# The host environment is made of hard links, whose status changes whenever another build links them too.
mapfile -d '' waiting < <(find "$PREFIX" -type f -links 1 -cnewer "$2" \( -name '*.so*' -o -perm -u+x \) -print0)
while ((${#waiting[@]})); do
  file=${waiting[0]}
  waiting=("${waiting[@]:1}")
  for name in $("${READELF:-readelf}" --dynamic "$file" 2>/dev/null | sed -nE 's/.*\(NEEDED\).*\[(.*)\]/\1/p'); do
    mapfile -d '' built < <(find "$1" -name CMakeFiles -prune -o -name "$name" -xtype f -newer "$2" -print0 | sort -z)
    [[ ${#built[@]} != 0 && -z $(find "$PREFIX" -name "$name" -print -quit) ]] || continue
    for other in "${built[@]:1}"; do
      if ! cmp -s "${built[0]}" "$other"; then
        echo "error: ${file##*/} links $name, and ${built[0]} and $other differ. Install one in build.sh." >&2
        exit 1
      fi
    done
    install -D "${built[0]}" "$PREFIX/lib/$name"
    echo "installed lib/$name, which ${file##*/} links"
    waiting+=("$PREFIX/lib/$name")
  done
done
