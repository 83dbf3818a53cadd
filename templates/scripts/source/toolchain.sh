#!/bin/sh
# Makes the locked gcc the one that every build finds, and the locked nvcc's folder /usr/local/cuda.
read -r gcc cuda </.inputs/toolchain.txt
for name in gcc cc; do ln -sf "/usr/bin/gcc-$gcc" "/usr/local/bin/$name"; done
for name in g++ c++; do ln -sf "/usr/bin/g++-$gcc" "/usr/local/bin/$name"; done

[ ! -e /.inputs/debian-nvcc.sh ] || sh -eu /.inputs/debian-nvcc.sh "/usr/local/cuda-$cuda"

# Where wheels bring CUDA, this is a folder with a few links into them.
if [ -x "/usr/local/cuda-$cuda/bin/nvcc" ] && [ ! -x /usr/local/cuda/bin/nvcc ]; then
    rm -rf /usr/local/cuda
    ln -s "cuda-$cuda" /usr/local/cuda
fi
