#!/bin/sh
# Builds any package that pip can, into the folder given.
# shellcheck source=templates/scripts/source/checks.sh
. "${0%/*}/checks.sh"

if [ -n "$SB_ARCHITECTURES" ]; then
    : "${CUDA_HOME:=/usr/local/cuda}"
    check_cuda "$CUDA_HOME"
    check_gcc "${CC%% *}"
    # The names by which PyTorch's extensions, CMake, PyCUDA and others look for these.
    : "${CUDA_PATH:=$CUDA_HOME}" "${CUDA_ROOT:=$CUDA_HOME}" "${FORCE_CUDA:=1}"
    own="${TORCH_CUDA_ARCH_LIST:-}${CUDAARCHS:-}$(echo "${NVCCFLAGS:-}" | grep -E 'arch|code' || true)"
    : "${TORCH_CUDA_ARCH_LIST:=$SB_ARCHITECTURES+PTX}"
    : "${CUDAARCHS:=$(echo "$SB_ARCHITECTURES" | tr -d . | tr ' ' ';')}"
    export CUDA_HOME CUDA_PATH CUDA_ROOT FORCE_CUDA TORCH_CUDA_ARCH_LIST CUDAARCHS
    export LIBRARY_PATH="${LIBRARY_PATH:+$LIBRARY_PATH:}$CUDA_HOME/lib64:$CUDA_HOME/lib64/stubs"
    for hook in as_if_gpu in_parallel; do
        [ -e "${0%/*}/$hook.py" ] || continue
        install -D "${0%/*}/$hook.py" "/tmp/tools/$hook.py"
        echo "import $hook" >>/tmp/tools/sitecustomize.py
    done
    if [ -z "$own" ]; then # else the stack's `env` has chosen the architectures
        mv "$CUDA_HOME/bin/nvcc" "$CUDA_HOME/bin/real-nvcc"
        install -m 755 "${0%/*}/nvcc.sh" "$CUDA_HOME/bin/nvcc"
    fi
fi
# PyTorch's headers refuse an older C++ than their own, and an extension names the one of its year.
for header in /opt/conda/lib/python*/site-packages/torch/include/ATen/ATen.h; do
    if [ -e "$header" ] && grep -qs cpp_extension setup.py; then
        least=$(sed -n 's/^#error C++\([0-9][0-9]\) .*/\1/p' "$header")
        for old in 11 14 17 20; do
            [ "$old" -ge "${least:-0}" ] || sed -i "s/\(-std=[a-z]*++\)$old/\1$least/g" setup.py
        done
    fi
done
export_flags
make_wheel "$1"
