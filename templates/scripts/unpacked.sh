#!/bin/sh
# Lists, for layer.sh to compile, the Python files of the wheels that came as layers of their own.
site=$(/opt/conda/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
while read -r name; do
    info=$(find "$site" -maxdepth 1 -iname "$(echo "$name" | sed 's/[-_.]/?/g')-[0-9]*.dist-info")
    if [ -z "$info" ]; then
        echo "stackbuild-error: $name is not in $site, where this Python looks for packages."
        exit 1
    fi
    sed -n "s|^\([^\"].*\.py\),.*|$site/\1|p" "$info/RECORD" >>/tmp/unpacked.txt
done </.inputs/unpacked.txt
