#!/usr/bin/env bash
# Run a command on the login host of a private network: a new network namespace whose only interfaces are loopback and
# a bridge. The command keeps its user id. It has capabilities only in its own user namespace, where it can add hosts.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

enter=(unshare --user --map-current-user --keep-caps --net --uts)
configure='ip link set dev lo up && ip link add name cluster0 address 02:00:0a:4d:00:01 up type bridge &&
    ip address add 10.77.0.1/16 dev cluster0 && hostname 10.77.0.1'

if ! cause=$("${enter[@]}" sh -c "$configure && ip link add type veth" 2>&1); then
    echo "SKIPPED: the multi-node tests need iproute2, and permission to create user and network namespaces: $cause"
    exit 0
fi
exec "${enter[@]}" sh -c "$configure"' && exec "$@"' sh "$@"
