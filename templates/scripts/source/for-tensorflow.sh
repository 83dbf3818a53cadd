#!/bin/sh
# Builds TensorFlow's wheel into the folder given, answering its configure through variables.
# shellcheck source=templates/scripts/source/checks.sh
. "${0%/*}/checks.sh"

set -a
: "${CUDA_TOOLKIT_PATH:=/usr/local/cuda}" "${TF_CUDA_VERSION:=$SB_CUDA}"
: "${CUDNN_INSTALL_PATH:=$(cudnn_folder "$CUDA_TOOLKIT_PATH")}"
[ "$CUDNN_INSTALL_PATH" != "$CUDA_TOOLKIT_PATH/lib64" ] || CUDNN_INSTALL_PATH=$CUDA_TOOLKIT_PATH
: "${TF_CUDNN_VERSION:=${SB_CUDNN%%.*}}" "${TF_CUDA_PATHS:=$CUDA_TOOLKIT_PATH,/usr}"
: "${TF_CUDA_COMPUTE_CAPABILITIES:=$(echo "$SB_ARCHITECTURES" | tr ' ' ,)}"
: "${GCC_HOST_COMPILER_PATH:=$(readlink -f "$(command -v "${CC%% *}")")}"
: "${PYTHON_BIN_PATH:=$(command -v python)}" "${USE_DEFAULT_PYTHON_LIB_PATH:=1}"
# Its own default, -march=native, would tie the image to this machine's CPU.
: "${CC_OPT_FLAGS:=${SB_CPU_FLAGS:--march=x86-64}}"
: "${TF_NEED_CUDA:=1}" "${TF_CUDA_CLANG:=0}" "${TF_NEED_JEMALLOC:=1}"
case $SB_VERSION in
1.[89].* | 1.1[012].*) : "${TF_NCCL_VERSION:=1.3}" ;; # the one that Bazel fetches
esac
for off in NEED_GCP NEED_HDFS NEED_S3 NEED_AWS NEED_KAFKA NEED_IGNITE NEED_GDR NEED_VERBS NEED_MPI \
    NEED_OPENCL NEED_OPENCL_SYCL NEED_ROCM NEED_TENSORRT NEED_NGRAPH NEED_CLANG DOWNLOAD_CLANG \
    SET_ANDROID_WORKSPACE; do
    eval ": \"\${TF_$off:=0}\""
done
set +a

cuda=$CUDA_TOOLKIT_PATH
check_cuda "$cuda"
[ "$TF_CUDA_VERSION" = "$SB_CUDA" ] || stop "TF_CUDA_VERSION is not the stack's CUDA, $SB_CUDA"
[ "$TF_CUDNN_VERSION" = "${SB_CUDNN%%.*}" ] || stop "TF_CUDNN_VERSION is not cuDNN's major version"
ls "$cuda"/lib64/libcudart.so."${SB_CUDA%.*}"* >/dev/null || stop "there is no libcudart in $cuda/lib64"
check_cudnn "$CUDNN_INSTALL_PATH" "$CUDNN_INSTALL_PATH" "$(cudnn_header_folder "$CUDNN_INSTALL_PATH")"
[ -e "$cuda/extras/CUPTI/include/cupti.h" ] || [ -e "$cuda/include/cupti.h" ] ||
    stop "there is no cupti.h in $cuda"
check_gcc "$GCC_HOST_COMPILER_PATH"
check_bazel

# CUDA 9.1 moved this header, and the Eigen of that time looks in the old place.
if [ ! -e "$cuda/include/math_functions.hpp" ] && [ -e "$cuda/include/crt/math_functions.hpp" ]; then
    ln -s crt/math_functions.hpp "$cuda/include/math_functions.hpp"
fi
# The build runs programs that link the driver. This stage is no part of the image.
ln -sf libcuda.so "$cuda/lib64/stubs/libcuda.so.1"
export LD_LIBRARY_PATH="$cuda/lib64/stubs:$cuda/extras/CUPTI/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"

yes '' | timeout --foreground 600 ./configure || stop "TensorFlow's configure failed"
out=$1
set -- --batch
# The Java inside an old Bazel knows none of today's certificate authorities.
store=/etc/ssl/certs/java/cacerts
if [ -e $store ] && [ -s /run/secrets/ca ]; then # nor the site's own, whatever SSL_CERT_FILE says
    cp $store /tmp/cacerts
    store=/tmp/cacerts
    csplit --quiet --elide-empty-files --prefix=/tmp/site-ca- /run/secrets/ca '/BEGIN CERT/' '{*}'
    for file in /tmp/site-ca-*; do
        keytool -importcert -noprompt -keystore $store -storepass changeit -alias "$file" \
            -file "$file" >/dev/null 2>&1 || echo "Java does not take one of the site's CAs"
    done
fi
[ ! -e $store ] || set -- "$@" "--host_jvm_args=-Djavax.net.ssl.trustStore=$store"
# Bazel's sandbox needs privileges that a build step lacks.
bazel "$@" build -c opt --config=opt --config=cuda --jobs="$MAX_JOBS" --verbose_failures \
    --spawn_strategy=standalone --genrule_strategy=standalone --action_env=LD_LIBRARY_PATH \
    //tensorflow/tools/pip_package:build_pip_package
bazel-bin/tensorflow/tools/pip_package/build_pip_package "$out"
