#!/bin/sh
# Stands in for nvcc, and puts the stack's architectures in place of those that a package names:
# research code tends to fix its author's GPU, or one that this nvcc has dropped.
nvcc="$(dirname "$(readlink -f "$0")")/real-nvcc"
for word in "$@"; do
    case $word in
    # These take one architecture or none, and code for 9.0a or the like runs nowhere else.
    -V | --version | -h | --help | --list-gpu-* | -ptx | --ptx | -cubin | --cubin | -E | -M | \
        *sm_[0-9]*[0-9][af] | *compute_[0-9]*[0-9][af]) exec "$nvcc" "$@" ;;
    esac
done

skip=
for word in "$@"; do
    shift
    if [ -n "$skip" ]; then
        skip=
        continue
    fi
    case ${word%%=*} in
    -t[0-9]*) ;; # each thread takes as much memory as a job, and the jobs are counted to fit
    -gencode | --generate-code | -arch | --gpu-architecture | -code | --gpu-code | -t | --threads)
        [ "${word%%=*}" != "$word" ] || skip=yes
        ;;
    *) set -- "$@" "$word" ;;
    esac
done
for number in $(echo "$SB_ARCHITECTURES" | tr -d .); do
    set -- "$@" -gencode "arch=compute_$number,code=sm_$number"
done
exec "$nvcc" "$@" -gencode "arch=compute_$number,code=compute_$number"
