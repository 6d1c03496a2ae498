#!/bin/bash
# Runs a build script so that what it links carries hidden copies of libstdc++ and libgcc: relink.sh COMMAND...
# manylinux has older ones than conda's compilers. Only the linker changes, so ccache has every object.
# libgcc.a has the arithmetic, as for _Float16. The unwinder still comes from libgcc_s, so a process has only one.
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
    -lgcc_s | */libgcc_s.so | */libgcc_s.so.1) arguments+=(-lgcc "\$word") ;;
    *) arguments+=("\$word") ;;
  esac
done
exec -a "\$0" "$linker-itself" "\${arguments[@]}"
END
  chmod +x "$linker"
done
"$@"
