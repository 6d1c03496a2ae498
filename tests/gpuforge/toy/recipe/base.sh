source "$RECIPE_DIR/helper.sh"
cp base/header.txt "$PREFIX/share/base.txt"
echo "building with $CPU_COUNT cores"
