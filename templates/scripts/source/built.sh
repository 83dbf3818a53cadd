#!/bin/sh
# Installs the wheel that compile.sh made, and lists its libraries for the audit.
read -r name </.inputs/package.txt
python=/opt/conda/bin/python
wheel=$(ls /.built/*.whl)
project=${wheel##*/}
project=${project%%-*}

$python -m pip install --no-deps --no-compile --pre --find-links /.built "$project"
mkdir -p /opt/stackbuild/compiled
$python -c 'import sys, zipfile, sysconfig
for name in sorted(zipfile.ZipFile(sys.argv[1]).namelist()):
    if ".so" in name.rpartition("/")[2]:
        print(sysconfig.get_path("platlib") + "/" + name.split(".data/platlib/")[-1])
' "$wheel" >"/opt/stackbuild/compiled/$name"
[ ! -e /.inputs/kernels.txt ] || cat /.inputs/kernels.txt >>"/opt/stackbuild/compiled/$name"

# setup.py was only read when locking, so it may turn out to ask for more. The stack's other sources
# may be yet to come.
if [ -e /.inputs/sources.txt ]; then
    $python -m pip check | tr '_' '-' | grep -i "^$(echo "$project" | tr '_' '-') .*not installed" |
        grep -viF -f /.inputs/sources.txt |
        sed 's/.*/stackbuild-notice: & If it is needed, add it under pip./'
fi
