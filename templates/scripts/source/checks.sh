#!/bin/sh
# What the recipes check before they compile. Left to itself, TensorFlow's configure asks for a
# wrong path for ever and takes a wrong Bazel for success, and PyTorch builds on without CUDA.

stop() {
    echo "stackbuild-error: $*" >&2
    exit 1
}

# As many as there are cores, and as fit in memory at that many megabytes each.
jobs_that_fit() {
    free=$(($(sed -n 's/^MemTotal: *\([0-9]*\).*/\1/p' /proc/meminfo) / 1024))
    for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
        limit=$(grep -sx '[0-9]\{1,15\}' "$file") || continue
        [ $((limit / 1048576)) -ge "$free" ] || free=$((limit / 1048576))
    done
    count=$((free / $1))
    [ "$count" -le "$(nproc)" ] || count=$(nproc)
    echo $((count > 1 ? count : 1))
}

check_cuda() {
    [ -x "$1/bin/nvcc" ] || stop "there is no nvcc in $1/bin, so $1 is not CUDA's folder"
    found=$("$1/bin/nvcc" --version | sed -n 's/.*release \([0-9]*\.[0-9]*\).*/\1/p')
    [ "$found" = "$SB_NVCC" ] || stop "$1 holds CUDA $found, and the stack is for $SB_NVCC"
}

check_gcc() {
    found=$("$1" -dumpversion 2>/dev/null) || stop "$1 is not a compiler that runs"
    case "$found." in
    "$SB_GCC".*) ;;
    *) stop "$1 is gcc $found, and the lock has $SB_GCC. Choose gcc under tools." ;;
    esac
}

# Where cuDNN's library is, as NVIDIA's .deb or as a part of the toolkit.
cudnn_folder() {
    if [ -e "/usr/lib/x86_64-linux-gnu/libcudnn.so.${SB_CUDNN%%.*}" ]; then
        echo /usr/lib/x86_64-linux-gnu
    else
        echo "$1/lib64"
    fi
}

# Where cuDNN's header is. From 9.10 on, NVIDIA's .deb puts no link to it in /usr/include.
cudnn_header_folder() {
    for folder in "$1/include" /usr/include /usr/include/x86_64-linux-gnu; do
        [ ! -e "$folder/cudnn.h" ] || break
    done
    echo "$folder"
}

# Takes the folder of the library, and those that may hold its header.
check_cudnn() {
    library="libcudnn.so.${SB_CUDNN%%.*}"
    [ -e "$1/$library" ] || [ -e "$1/lib64/$library" ] || stop "there is no $library in $1"
    shift
    for folder in "$@"; do
        [ -e "$folder/cudnn.h" ] || continue
        found=$(cat "$folder"/cudnn*.h | awk '$1 == "#define" && $2 == "CUDNN_MAJOR" { major = $3 }
            $1 == "#define" && $2 == "CUDNN_MINOR" { minor = $3 } END { print major "." minor }')
        case "$SB_CUDNN." in
        "$found".* | "${found%.*}.") return ;;
        *) stop "$folder/cudnn.h is of cuDNN $found, and the stack is for $SB_CUDNN" ;;
        esac
    done
    stop "there is no cudnn.h in $*"
}

check_bazel() {
    found=$(cd / && bazel --batch version 2>/dev/null | sed -n 's/^Build label: \([0-9.]*\).*/\1/p')
    [ "$found" = "$SB_BAZEL" ] || stop "Bazel is ${found:-not able to start}, and the lock has $SB_BAZEL"
}

# Newer setuptools takes these in place of Python's own flags, so they must hold its optimisation.
export_flags() {
    flags="-O2 -DNDEBUG -fwrapv -g0 $SB_CPU_FLAGS"
    export CFLAGS="$flags ${CFLAGS:-}" CXXFLAGS="$flags ${CXXFLAGS:-}"
}

# pip before 21.3 would build in a copy with a random name.
make_wheel() {
    if [ -e setup.py ] && ! python -m pip --version | grep -Eq '^pip (21\.[3-9]|2[2-9]|[3-9][0-9])\.?'; then
        python -c 'import setuptools, sys
sys.argv[0] = __file__ = "setup.py"
exec(compile(open(__file__, "rb").read(), __file__, "exec"))' bdist_wheel --dist-dir "$1"
    else
        python -m pip wheel --verbose --no-deps --no-build-isolation --wheel-dir "$1" .
    fi
}
