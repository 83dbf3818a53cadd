#!/bin/sh
# The image carries its own lock. This step follows every change to a stack, so it sets its files'
# times itself, and spares layer.sh's search for them.
set -eu
umask 022
PATH=/usr/bin:/bin
install -D -m 644 /.inputs/stack.lock /opt/stackbuild/stack.lock

# /etc/profile resets the PATH of a login shell, which is what tmux and sshd start.
mkdir -p /etc/profile.d
cat >/etc/profile.d/stackbuild.sh <<'END'
PATH="$HOME/.local/bin:/opt/conda/bin:/usr/local/nvidia/bin:/usr/local/cuda/bin:$PATH"
END

touch -d @946684800 /opt /opt/stackbuild /opt/stackbuild/stack.lock \
    /etc /etc/profile.d /etc/profile.d/stackbuild.sh /run
