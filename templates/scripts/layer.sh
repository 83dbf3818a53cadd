#!/bin/sh
# Makes one layer: runs the scripts named as arguments, then removes whatever depends on when or
# where that happened.
set -eu
umask 022
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/tmp/home LC_ALL=C.UTF-8 TZ=UTC SOURCE_DATE_EPOCH=946684800
export PYTHONHASHSEED=0 PYTHONDONTWRITEBYTECODE=1 PIP_CONFIG_FILE=/dev/null
export PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=off PIP_DISABLE_PIP_VERSION_CHECK=1

# Files are found by their change time, which installers can't set. Touching a file of a lower
# layer would copy it into this one.
mkdir -p "$HOME"
started=${STARTED:-/tmp/started}
[ -e "$started" ] || touch "$started"
sleep 0.05

for action in "$@"; do
    sh -eu "/.inputs/$action.sh"
done

ldconfig
rm -rf /var/cache/ldconfig/aux-cache /var/cache/debconf/*-old /var/lib/dpkg/*-old \
    /var/cache/apt/*.bin /var/cache/fontconfig/* /var/cache/man/* /opt/conda/var/cache/fontconfig/*

# One walk lists them all, since each takes a second in an image of many layers.
find / -xdev \( -path /proc -o -path /sys -o -path /dev -o -path /.inputs -o -path /.built \
    -o -path /tmp -o -path /etc/hosts -o -path /etc/hostname -o -path /etc/resolv.conf \
    -o -path /run/.containerenv -o -path /run/secrets \) -prune \
    -o -cnewer "$started" ! -path / -fprint0 /tmp/changed.list -type f \( \
    -path '/var/log/*' -fprint0 /tmp/logs.list \
    -o -path '/opt/conda/*.py[co]' -fprint0 /tmp/bytecode.list \
    -o -path '/opt/conda/*.py' -fprint /tmp/sources.list \)

xargs -0 -r truncate -s 0 </tmp/logs.list
[ ! -e /.inputs/bytecode.py ] || xargs -0 -r rm -f </tmp/bytecode.list
xargs -0 -r touch -c -h -d "@$SOURCE_DATE_EPOCH" </tmp/changed.list
if [ -e /.inputs/bytecode.py ]; then
    # After the times are set, since bytecode records its source's.
    cat /tmp/sources.list >>/tmp/unpacked.txt
    /opt/conda/bin/python /.inputs/bytecode.py </tmp/unpacked.txt
fi
find /tmp -mindepth 1 -delete
touch -d "@$SOURCE_DATE_EPOCH" /tmp /etc /run
