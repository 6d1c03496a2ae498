mkdir -p $PREFIX/share
cp header.txt $PREFIX/share/base.txt
echo "cores=$CPU_COUNT ccache=$CCACHE_DIR flags=$CFLAGS."
