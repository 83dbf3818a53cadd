#!/bin/sh
# With conda's CUDA headers come the names that a linker looks for, such as libcublas.so. Where the
# library itself came in a wheel, this points its name there.
for name in /usr/local/cuda/targets/*/lib/lib*.so /usr/local/cuda/lib/lib*.so; do
    for library in /opt/conda/lib/python*/site-packages/nvidia/*/lib/"${name##*/}".[0-9]*; do
        if [ ! -e "$name" ] && [ -e "$library" ] && [ -L "$name" ]; then
            ln -sf "$(realpath "$library")" "$name"
        fi
    done
done
