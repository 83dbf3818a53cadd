#!/bin/sh
# Installs the locked wheels that are large. pip unpacks on one core, so each wheel gets a pip and a
# root of its own. The roots are then linked into place in a fixed order.
export PIP_NO_WARN_SCRIPT_LOCATION=0 # which, oddly, is how the warning is turned off
set -- /opt/conda/bin/python -m pip install --no-deps --no-compile --require-hashes \
    --find-links /.inputs/wheels

mkdir /tmp/parts
split --lines 1 --numeric-suffixes --suffix-length 4 /.inputs/wheels.txt /tmp/parts/
for part in /tmp/parts/*; do
    # Only a pip that works in place removes a release that the base image brought.
    name=$(sed 's/==.*//; s/[-_.]/?/g' "$part")
    if find /opt/conda/lib/python*/site-packages -maxdepth 1 -iname "$name-[0-9]*" | grep -q .; then
        "$@" --requirement "$part"
        rm "$part"
    fi
done

find /tmp/parts -type f | sort | xargs -r -P "$(nproc)" -I {} \
    "$@" --quiet --ignore-installed --root {}.root --requirement {}
for root in /tmp/parts/*.root; do
    [ ! -d "$root" ] || cp --archive --link --remove-destination "$root/opt/conda/." /opt/conda/
done
