#!/bin/sh
# Compiles one package into /built: unpacks and patches it, and runs its recipe in limited time.
# settings.sh holds the stack's `env`, and stackbuild's own values as SB_*.
export PATH="/tmp/tools/bin:/opt/tools/bin:/tmp/bazel/bin:/opt/conda/bin:/usr/local/cuda/bin:$PATH"
set -a
# shellcheck source=/dev/null
. /.inputs/settings.sh
set +a
# shellcheck source=templates/scripts/source/checks.sh
. /.inputs/checks.sh

rm -rf /tmp/tools /tmp/source # of sdists.sh, if a tool had to be built
mkdir -p /built /tmp/unpacked /tmp/wheel
python -m pip install --quiet --no-deps --no-compile --pre --target /tmp/tools \
    --find-links /.inputs/wheels --find-links /built --requirement /.inputs/tools.txt
if [ -e /.inputs/bazel.sh ]; then
    bash /.inputs/bazel.sh --prefix=/tmp/bazel >/tmp/installer.log 2>&1 ||
        stop "Bazel's installer failed: $(tail -n 3 /tmp/installer.log)"
fi

if [ "$(head -c 2 /.inputs/source)" = PK ]; then
    python -m zipfile -e /.inputs/source /tmp/unpacked
    find /tmp/unpacked -type f -exec chmod 755 {} + # zipfile drops the modes of scripts
else
    tar -xf /.inputs/source -C /tmp/unpacked --no-same-owner
fi
# Always one folder, since binaries and their symbols record it.
set -- /tmp/unpacked/*
if [ $# = 1 ] && [ -d "$1" ]; then mv "$1" /tmp/source; else mv /tmp/unpacked /tmp/source; fi
cd /tmp/source || exit
number=0
for patch in /.inputs/patches/*; do
    [ -e "$patch" ] || continue
    number=$((number + 1))
    patch -p1 --forward --batch --no-backup-if-mismatch <"$patch" ||
        stop "patch $number of $SB_NAME does not apply"
done
cd "./$SB_SUBDIRECTORY" || exit

: "${MAX_JOBS:=$(jobs_that_fit "$SB_JOB_MB")}" "${CC:=gcc}" "${CXX:=g++}"
: "${CMAKE_BUILD_PARALLEL_LEVEL:=$MAX_JOBS}" "${MAKEFLAGS:=-j$MAX_JOBS}"
: "${SETUPTOOLS_SCM_PRETEND_VERSION:=$SB_VERSION}" # the source comes without its history
export MAX_JOBS CC CXX CMAKE_BUILD_PARALLEL_LEVEL MAKEFLAGS SETUPTOOLS_SCM_PRETEND_VERSION
export PYTHONPATH="/tmp/tools${PYTHONPATH:+:$PYTHONPATH}"
[ -z "$SB_NETWORK" ] || unset PIP_NO_INDEX
if [ -s /run/secrets/ca ]; then
    # The site's CAs. Each variable replaces a program's authorities, so the public ones go in too.
    cat /run/secrets/ca /etc/ssl/certs/ca-certificates.crt /opt/conda/ssl/cacert.pem \
        >/tmp/ca.pem 2>/dev/null || true
    export SSL_CERT_FILE=/tmp/ca.pem REQUESTS_CA_BUNDLE=/tmp/ca.pem CURL_CA_BUNDLE=/tmp/ca.pem
    export GIT_SSL_CAINFO=/tmp/ca.pem PIP_CERT=/tmp/ca.pem
fi

# shellcheck disable=SC2086 # each flag is a word
[ -z "$SB_CPU_FLAGS" ] || $CC $SB_CPU_FLAGS -E -xc /dev/null >/dev/null 2>/tmp/flags.log ||
    stop "gcc $SB_GCC does not take these cpu_flags: $(head -n 1 /tmp/flags.log)"

echo "Compiling $SB_NAME with $MAX_JOBS jobs"
timeout --kill-after=30 "$SB_SECONDS" sh -eu /.inputs/recipe.sh /tmp/wheel </dev/null || {
    status=$?
    [ $status != 124 ] || stop "$SB_NAME took more than $SB_SECONDS s. Raise its timeout."
    exit $status
}
rm -f /built/*
python /.inputs/repack.py /tmp/wheel /built
