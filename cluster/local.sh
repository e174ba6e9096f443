#!/usr/bin/env bash
# Usage: cluster/local.sh NODES COMMAND...
#
# Run COMMAND beside a Ray cluster of separate nodes on this Linux machine. Each node has its own
# network, processes, shared memory and disk folder (/mnt), and one CPU; the head has none. They
# are joined by a bridge with no route out, on which COMMAND has the address 10.77.0.254. Token
# authentication is on, and `ray job submit` in COMMAND finds the cluster. It all ends with COMMAND.
# OBJECT_STORE_BYTES sets the size of each node's object store.
set -euo pipefail

if [[ ${1:-} == --node ]]; then
    number=$2
    mount --bind "$CLUSTER_ROOT/$number" /mnt
    mount -t tmpfs tmpfs /dev/shm
    export HOME=/mnt TMPDIR=/mnt RAY_TMPDIR=/mnt GLOO_SOCKET_IFNAME=eth0
    # Without this file, Ray's head process queries cloud metadata addresses.
    echo '{}' > "$HOME/ray_bootstrap_config.yaml"
    until ip link show eth0 &> /dev/null; do sleep 0.05; done
    ip address add "10.77.0.$number/24" dev eth0
    ip link set lo up
    ip link set eth0 up
    role=(--address 10.77.0.1:6379 --num-cpus 1)
    if ((number == 1)); then
        role=(--head --num-cpus 0 --dashboard-host 10.77.0.1 --disable-usage-stats)
    fi
    exec ray start --block "${role[@]}" --node-ip-address "10.77.0.$number" \
        --object-store-memory "${OBJECT_STORE_BYTES:-500000000}" &> /mnt/ray-start.log
fi

if (($# < 2)) || [[ ! $1 =~ ^[1-9][0-9]?$ ]]; then
    echo "Usage: $0 NODES COMMAND...  (1 to 99 nodes)" >&2
    exit 2
fi
if [[ -z ${CLUSTER_ROOT:-} ]]; then
    CLUSTER_ROOT=$(mktemp -d)
    export CLUSTER_ROOT
    trap 'rm -rf "$CLUSTER_ROOT"' EXIT
    # When the first process of a process namespace ends, so do all others in it. setpriv sees to
    # that even if this script is killed.
    setpriv --pdeathsig KILL unshare --map-root-user --net --pid --mount-proc --kill-child \
        bash "$0" "$@"
    exit
fi

nodes=$1
shift
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0 AWS_EC2_METADATA_DISABLED=true
unset RAY_ADDRESS RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER
ip link set lo up
# Without an address of its own, a bridge takes a port's, and changes it when that node is lost.
ip link add bridge0 address 02:00:00:00:00:01 type bridge
ip address add 10.77.0.254/24 dev bridge0
ip link set bridge0 up

for ((number = 1; number <= nodes; number++)); do
    mkdir "$CLUSTER_ROOT/$number"
    unshare --net --pid --mount-proc --kill-child bash "$0" --node "$number" &
    while [[ $(readlink "/proc/$!/ns/net") == "$(readlink /proc/self/ns/net)" ]]; do sleep 0.05; done
    ip link add "node$number" type veth peer name eth0 netns $!
    ip link set "node$number" master bridge0 up
    until grep -qs 'Ray runtime started' "$CLUSTER_ROOT/$number/ray-start.log"; do
        kill -0 $! 2> /dev/null || { cat "$CLUSTER_ROOT/$number/ray-start.log" >&2; exit 1; }
        sleep 0.2
    done
done
RAY_API_SERVER_ADDRESS=http://10.77.0.1:8265 "$@"
