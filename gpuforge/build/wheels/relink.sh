#!/bin/bash
# Runs a build script so that what it links carries its own hidden copy of libstdc++: relink.sh COMMAND...
# manylinux has an older one than conda's compilers. Only the linker changes, so ccache has every object.
set -euo pipefail
shopt -s nullglob

# Python brings a linker of its own into the host environment, which must be as it was when the script ends.
linkers=$(realpath -qe {"$BUILD_PREFIX","$PREFIX"}/{bin/{*-ld,*-ld.*,ld,ld.*},*/bin/ld{,.*}} | sort -u || true)
trap 'for linker in $linkers; do mv "$linker-itself" "$linker"; done' EXIT

# Its debug information would make a small library ten times as large.
for archive in "$BUILD_PREFIX"/lib/gcc/*/*/libstdc++.a; do
  host=${archive#"$BUILD_PREFIX"/lib/gcc/}
  "$BUILD_PREFIX/bin/${host%%/*}-strip" --strip-debug -o "$archive-stripped" "$archive"
  mv "$archive-stripped" "$archive"
done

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
