#!/bin/bash
# Runs a build script so that what it links carries its own hidden copy of libstdc++: relink.sh COMMAND...
# manylinux has an older one than conda's compilers. Only the linker changes, so ccache has every object.
set -euo pipefail
shopt -s nullglob

# Python brings a linker of its own into the host environment, which must be as it was when the script ends.
linkers=$(realpath -qe {"$BUILD_PREFIX","$PREFIX"}/{bin/{*-ld,*-ld.*,ld,ld.*},*/bin/ld{,.*}} | sort -u || true)
trap 'for linker in $linkers; do mv "$linker-itself" "$linker"; done' EXIT

for linker in $linkers; do
  mv "$linker" "$linker-itself"
  cat >"$linker" <<END
#!/bin/bash
arguments=()
for word; do
  case \$word in
    -lstdc++ | */libstdc++.so) arguments+=(-l:libstdc++.a --exclude-libs=libstdc++.a) ;;
    *) arguments+=("\$word") ;;
  esac
done
exec -a "\$0" "$linker-itself" "\${arguments[@]}"
END
  chmod +x "$linker"
done
"$@"
