#!/bin/sh
# Builds each sdist with this Python and its own locked tools, into /built. A folder of
# /.inputs/sdists holds one sdist and its tools.txt; a tool's own folder sorts before its user's.
export PATH="/tmp/tools/bin:/opt/conda/bin:/usr/local/cuda/bin:$PATH"
# One fixed folder and no debug information, or the wheel would record where it was built.
# Not in CFLAGS, which newer setuptools takes in place of Python's own flags and their -O2.
export CPPFLAGS="-g0"
mkdir -p /built

for folder in /.inputs/sdists/*; do
    rm -rf /tmp/source
    mkdir /tmp/source
    if ! cmp -s "$folder/tools.txt" /tmp/tools.txt; then
        rm -rf /tmp/tools
        cp "$folder/tools.txt" /tmp/tools.txt
        python -m pip install --quiet --no-deps --no-compile --pre --target /tmp/tools \
            --find-links /.inputs/wheels --find-links /built --requirement /tmp/tools.txt
    fi
    for archive in "$folder"/source/*; do
        echo "Building ${archive##*/}"
        case $archive in
        *.zip) python -m zipfile -e "$archive" /tmp/source ;;
        *) tar -xf "$archive" -C /tmp/source --no-same-owner ;;
        esac
    done
    PYTHONPATH=/tmp/tools python -m pip wheel --no-deps --no-build-isolation --wheel-dir /built \
        /tmp/source/*/
done
