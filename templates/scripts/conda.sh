#!/bin/sh
# Installs the locked conda packages, in the order of conda.txt, into the prefix in prefix.txt.
prefix=$(cat /.inputs/prefix.txt)
mkdir -p "$prefix/conda-meta"
touch "$prefix/conda-meta/history"

# The cache is on the prefix's file system, so files are written once and then hard-linked.
MAMBA_ROOT_PREFIX=/tmp/mamba /.inputs/micromamba install --no-rc --yes --quiet --offline --no-pyc \
    --safety-checks disabled --prefix "$prefix" --file /.inputs/conda.txt

: >"$prefix/conda-meta/history"
rm -f "$prefix/.messages.txt"
# Conda's own linker is too old for today's glibc, and would break `pip install` of C code.
rm -f "$prefix/compiler_compat/ld"
