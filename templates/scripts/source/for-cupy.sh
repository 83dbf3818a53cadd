#!/bin/sh
# Builds CuPy's wheel into the folder given.
# shellcheck source=templates/scripts/source/checks.sh
. "${0%/*}/checks.sh"

: "${CUDA_PATH:=/usr/local/cuda}"
check_cuda "$CUDA_PATH"
check_gcc "${CC%% *}"

# Left to itself, it compiles for a dozen architectures, in four jobs of two threads each.
code=
for number in $(echo "$SB_ARCHITECTURES" | tr -d .); do
    code="${code}arch=compute_$number,code=sm_$number;"
done
: "${CUPY_NVCC_GENERATE_CODE:=${code}arch=compute_$number,code=compute_$number}"
: "${CUPY_NUM_BUILD_JOBS:=$MAX_JOBS}" "${CUPY_NUM_NVCC_THREADS:=1}"
export CUDA_PATH CUPY_NVCC_GENERATE_CODE CUPY_NUM_BUILD_JOBS CUPY_NUM_NVCC_THREADS
# It links the driver. Through LDFLAGS or its own variable, the stub's folder would be searched
# at run time too.
export LIBRARY_PATH="${LIBRARY_PATH:+$LIBRARY_PATH:}$CUDA_PATH/lib64/stubs"
export_flags
make_wheel "$1"

# Older releases leave out what they fail to configure, with a warning.
python -m zipfile -l "$1"/*.whl | grep -q 'cupy/cuda/thrust\..*so ' ||
    stop "CuPy was built without Thrust. Its configuration summary in the log says why."
