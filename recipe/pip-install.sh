# Sourced by the build scripts: pip_install NAME [OPTION...] installs the Python project in this folder.
pip_install() {
  "$PYTHON" -m pip install . --verbose --no-deps --no-build-isolation --no-compile "${@:2}"
  # pip notes the build's folder, and the digests of scripts that name it, which no other build would repeat.
  local info=$SP_DIR/$1-$PKG_VERSION.dist-info
  rm "$info/direct_url.json"
  sed -i '/direct_url\.json/d; /^\.\.\//d' "$info/RECORD"
}
