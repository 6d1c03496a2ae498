# Sourced by the build scripts: pip_install NAME [OPTION...] installs the Python project in this folder.
pip_install() {
  "$PYTHON" -m pip install . --verbose --no-deps --no-build-isolation --no-compile "${@:2}"
  # pip notes the build's folder, and digests of files that name it until the builder relocates them.
  local info=$SP_DIR/$1-$PKG_VERSION.dist-info
  rm "$info/direct_url.json"
  sed -i '/direct_url\.json/d; s/,sha256=.*/,,/' "$info/RECORD"
}
