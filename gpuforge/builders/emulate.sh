#!/bin/bash
# Runs a command while the programs in $PREFIX/bin, which are another platform's, start under an emulator.
set -euo pipefail

programs=()
restore() { for program in "${programs[@]}"; do mv "$program-itself" "$program"; done; }
trap restore EXIT

for program in "$PREFIX"/bin/*; do
  [[ -f $program && -x $program && ! -L $program ]] && cmp -sn 4 "$program" <(printf '\177ELF') || continue
  mv "$program" "$program-itself"
  programs+=("$program")
  # With its own name, so that Python starts its subprocesses through this script too.
  printf '#!/bin/bash\nexec %q -0 "$0" %q "$@"\n' "$CROSSCOMPILING_EMULATOR" "$program-itself" >"$program"
  chmod +x "$program"
done
"$@"
