#!/bin/sh
# Builds PyTorch's wheel into the folder given.
# shellcheck source=templates/scripts/source/checks.sh
. "${0%/*}/checks.sh"

: "${CUDA_HOME:=/usr/local/cuda}" "${CUDNN_LIB_DIR:=$(cudnn_folder "$CUDA_HOME")}"
: "${CUDNN_INCLUDE_DIR:=$(cudnn_header_folder "$CUDA_HOME")}"
check_cuda "$CUDA_HOME"
check_cudnn "$CUDNN_LIB_DIR" "$CUDNN_INCLUDE_DIR"
check_gcc "${CC%% *}"
command -v cmake >/dev/null || stop "PyTorch needs CMake, and there is none on PATH"

# A build has no GPU from which to tell the architectures.
: "${TORCH_CUDA_ARCH_LIST:=$SB_ARCHITECTURES+PTX}" "${TORCH_NVCC_FLAGS:=-Xfatbin -compress-all}"
: "${USE_CUDA:=1}" "${USE_CUDNN:=1}" "${BUILD_TEST:=0}"
export CUDA_HOME CUDNN_LIB_DIR CUDNN_INCLUDE_DIR TORCH_CUDA_ARCH_LIST TORCH_NVCC_FLAGS
export USE_CUDA USE_CUDNN BUILD_TEST
export_flags
# Before 0.4.1 this takes every core, whatever MAX_JOBS says.
if [ -e torch/lib/build_libs.sh ]; then
    sed -i "s/\$(getconf _NPROCESSORS_ONLN)/$MAX_JOBS/" torch/lib/build_libs.sh
fi
make_wheel "$1"

# shellcheck disable=SC2153 # it is in settings.sh
grep -Eq "^cuda(: .*)? = '$SB_CUDA" torch/version.py || stop "PyTorch was built without CUDA $SB_CUDA"
# A part that fails to configure is left out with no more than a warning.
[ "$USE_CUDNN" = 0 ] || grep -rqa --include='*.so*' cudnnCreate . ||
    stop "PyTorch was built without cuDNN. Its configuration summary in the log says why."
