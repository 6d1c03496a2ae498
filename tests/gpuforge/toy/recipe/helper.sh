mkdir -p "$PREFIX/share"
