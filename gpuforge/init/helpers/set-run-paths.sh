#!/bin/bash
# set-run-paths.sh: lets each file that the build has installed find the installed libraries that it links.
# Many projects count on LD_LIBRARY_PATH for that, or on another file having loaded them first.
set -euo pipefail

prefix=$(realpath "$PREFIX")
cd "$prefix"
# The host environment's own files are in its records. They are links into a cache, and must not change.
mapfile -d '' built < <(
  find . -path ./conda-meta -prune -o ! -type d \( -name '*.so*' -o -perm -u+x \) -printf '%P\0' |
    grep -zvxFf <(grep -soh '"[^"]*"' conda-meta/*.json | tr -d '"') | sort -z
)
declare -A places # the built libraries of each name, one on a line
for file in "${built[@]}"; do
  [[ $file != *.so* || /$file == */stubs/* ]] || places[${file##*/}]+=$file$'\n'
done

# reaches FILE NAME RUN-PATH: succeeds if the file finds that library. The builder adds lib/ to each run path.
reaches() {
  local entry entries
  IFS=: read -ra entries <<<"${3//'${ORIGIN}'/'$ORIGIN'}:$prefix/lib"
  for entry in "${entries[@]}"; do
    [[ $entry != '$ORIGIN'* ]] || entry=$prefix/$(dirname "$1")${entry#'$ORIGIN'}
    [[ $entry != /* || ! -e $entry/$2 || $(realpath "$entry")/ != "$prefix"/* ]] || return 0
  done
  return 1
}

for file in "${built[@]}"; do
  [[ ! -L $file ]] && dynamic=$("${READELF:-readelf}" --dynamic "./$file" 2>/dev/null) || continue
  run_path=$(sed -nE 's/.*\(R(UN)?PATH\).*\[(.*)\]/\2/p' <<<"$dynamic" | tail -1)
  old=$run_path
  for name in $(sed -nE 's/.*\(NEEDED\).*\[(.*)\]/\1/p' <<<"$dynamic"); do
    [[ -n ${places[$name]:-} ]] && ! reaches "$file" "$name" "$run_path" || continue
    mapfile -t copies < <(printf %s "${places[$name]}")
    if [[ -e $(dirname "$file")/$name ]]; then
      entry='$ORIGIN'
    elif ((${#copies[@]} == 1)); then
      entry='$ORIGIN'/$(realpath --relative-to="$(dirname "$file")" "$(dirname "${copies[0]}")")
    else
      continue # the project chooses among them as it runs
    fi
    run_path+=${run_path:+:}$entry
    echo "added $entry to the run path of $file, which links $name"
  done
  if [[ $run_path != "$old" ]]; then
    mode=$(stat -c %a "./$file")
    chmod u+w "./$file"
    patchelf --force-rpath --set-rpath "$run_path" "./$file"
    chmod "$mode" "./$file"
  fi
done
