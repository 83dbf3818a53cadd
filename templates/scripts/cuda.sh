#!/bin/sh
# Gives conda's CUDA the layout of NVIDIA's images.
prefix=$(cat /.inputs/prefix.txt)
rm -rf "$prefix/conda-meta"
[ -e /usr/local/cuda ] || ln -s "${prefix##*/}" /usr/local/cuda
[ -e "$prefix/lib64" ] || ln -s lib "$prefix/lib64"
echo "$prefix/lib" >/etc/ld.so.conf.d/stackbuild-cuda.conf

if [ -e "$prefix/lib/libdevice.10.bc" ] && [ ! -e "$prefix/nvvm/libdevice" ]; then
    mkdir -p "$prefix/nvvm/libdevice"
    ln -s ../../lib/libdevice.10.bc "$prefix/nvvm/libdevice/"
fi
# From CUDA 12 on, conda keeps the headers apart, where other packages' builds don't look.
for header in "$prefix"/targets/x86_64-linux/include/*; do
    if [ -e "$header" ] && [ ! -e "$prefix/include/${header##*/}" ]; then
        mkdir -p "$prefix/include"
        ln -s "$header" "$prefix/include/"
    fi
done
