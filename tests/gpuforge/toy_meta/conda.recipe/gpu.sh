cp $PREFIX/share/base.txt $PREFIX/share/gpu.txt
touch $PREFIX/share/${kernel}.txt
