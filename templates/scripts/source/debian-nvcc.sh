#!/bin/sh
# Unpacks Debian's nvcc and CUDA headers into the folder given, in the layout of NVIDIA's toolkit.
# What is compiled must run in an image that has none of this, and may have an older CUDA 11. So it
# links the image's own copy of a library, and the static one where the image has none.
cuda=$1
mkdir -p /tmp/toolkit "$cuda/bin" "$cuda/include" "$cuda/lib/stubs" "$cuda/nvvm/bin"
[ -e "$cuda/lib64" ] || ln -s lib "$cuda/lib64"
for package in /.inputs/toolkit/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C /tmp/toolkit --exclude='libnpp*' \
        --exclude=libcufft_static.a --exclude=compute-sanitizer --exclude=./usr/share
done

cd /tmp/toolkit/usr || exit
cp -a include/. "$cuda/include"
for program in bin2c cu++filt cudafe++ cuobjdump fatbinary nvdisasm nvlink nvprune ptxas; do
    mv -f "bin/$program" "$cuda/bin"
done
cd lib/nvidia-cuda-toolkit || exit
mv bin/nvcc bin/crt "$cuda/bin"
mv bin/cicc "$cuda/nvvm/bin"
rm -rf "$cuda/nvvm/libdevice" # conda's, of the stack's CUDA
mv libdevice "$cuda/nvvm"
cat >"$cuda/bin/nvcc.profile" <<'END'
TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(TOP)/nvvm/bin:$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64" "-L$(TOP)/lib64/stubs"
END

cd ../x86_64-linux-gnu || exit
mv stubs/libcuda.so stubs/libnvidia-ml.so "$cuda/lib/stubs"
mv libcudadevrt.a libcudart_static.a libculibos.a "$cuda/lib"

in_image() {
    ldconfig -p | awk -v name="lib$1.so." 'index($1, name) == 1 { print $NF; exit }'
}
# Makes -lNAME stand for the rest of the arguments.
link_statically() {
    name=$1
    shift
    for part in "$@"; do
        [ ! -e "./$part" ] || mv "./$part" "$cuda/lib"
    done
    rm -f "$cuda/lib/lib$name.so"
    echo "GROUP($* -ldl -lpthread -lrt)" >"$cuda/lib/lib$name.so"
}
provide() {
    found=$(in_image "$1")
    if [ -z "$found" ]; then
        link_statically "$@" libculibos.a -lcudart -lstdc++
    elif [ ! -e "$cuda/lib/lib$1.so" ]; then
        ln -s "$found" "$cuda/lib/lib$1.so"
    fi
}

# NVIDIA supports no shared runtime that is older than the nvcc. Its own default is the static one.
case $(readlink -f "$cuda/lib/libcudart.so") in
*/libcudart.so.11.8.*) ;;
*) link_statically cudart libcudart_static.a ;;
esac
provide cublasLt libcublasLt_static.a
provide cublas libcublas_static.a -lcublasLt
provide cufft libcufft_static_nocallback.a
provide curand libcurand_static.a
provide cusparse libcusparse_static.a
provide cusolver libcusolver_static.a libcusolver_lapack_static.a libmetis_static.a -lcublas -lcusparse
provide nvrtc libnvrtc_static.a libnvrtc-builtins_static.a libnvptxcompiler_static.a
