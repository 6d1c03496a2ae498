mkdir -p "$PREFIX/share"
{ cat kernels/*.txt; echo "$ARCHS"; } > "$PREFIX/share/gpu.txt"
