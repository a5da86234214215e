#!/bin/bash
# Runs a command beside a Kubernetes of up to nine nodes, in net, mount, pid, uts, ipc and
# cgroup namespaces of its own, from which no route leads out. It needs root.
#
#   cluster.sh COMMAND...          the command gets $BED, a folder, and may call:
#   cluster.sh boot                start the control plane, on 10.200.0.1
#   cluster.sh boot_api            start only its API server
#   cluster.sh join nodeN          start a node, on 10.200.0.1N. Its files are in $BED/nodeN
#   cluster.sh leave nodeN         end a node, and remove all that it had
#   cluster.sh on nodeN COMMAND... run a command on a node
#   cluster.sh restart nodeN NAME  restart one of a node's programs
set -euo pipefail
SELF=$(readlink -f "$0")
CONTROL_PLANE=10.200.0.1 PODS=10.244.0.0/16 SERVICES=10.96.0.0/24
UNSHARE=(unshare --mount --net --pid --uts --ipc --kill-child --mount-proc)

source "${SELF%/*}/bed/programs.sh"
source "${SELF%/*}/bed/cgroups.sh"
source "${SELF%/*}/bed/controlplane.sh"
source "${SELF%/*}/bed/node.sh"

outside() {
  PATH=${CONTAINERD_BIN:-/usr/bin}:$PATH:/usr/sbin:/sbin
  local missing=()
  for program in buildah busybox chromium conntrack containerd crane ctr curl etcd go helm ip iptables kube-apiserver \
    kube-controller-manager kube-proxy kube-scheduler cosign kubectl kubelet larder larder-released nsenter openssl pgrep \
    redis-server runc spegel tc unshare weed /usr/lib/cni/bridge; do
    command -v "$program" >/dev/null || missing+=("$program")
  done
  ((${#missing[@]} == 0)) || die "missing: ${missing[*]} (.ci/install and make e2e provide them)"
  ((EUID == 0)) || die "these tests need root"
  go mod download
  BED=$(mktemp -d /tmp/bed.XXXX)
  chmod 755 "$BED"
  mkdir -p "$BED"/{log,pid,cmd,pki,home,var/lib,var/log,sysctl}
  trap clean EXIT
  make_cgroups "bed-$$" >"$BED/cgroups"
  "$SELF" in_cgroups "$BED/cgroups" "${UNSHARE[@]}" env -i \
    "BED=$BED" "PATH=$PATH" "HOME=$BED/home" "TMPDIR=$BED/home" "KUBECONFIG=$BED/kubeconfig" \
    "SSL_CERT_FILE=$BED/trust.pem" CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1 \
    "GOROOT=$(go env GOROOT)" "GOMODCACHE=$(go env GOMODCACHE)" "GOCACHE=$(go env GOCACHE)" "$SELF" inside "$@"
}

clean() {
  remove_cgroups "$BED/cgroups"
  rm -rf "$BED"
}

# inside is pid 1, whose end takes every process, mount and link with it.
inside() {
  hostname bed
  isolate "$BED"
  printf '127.0.0.1 localhost\n%s upstream.test unmirrored.test\n10.96.0.50 mirror.test\n' $CONTROL_PLANE >"$BED/hosts"
  printf '10.200.0.1%s spegel.test\n' 1 2 >>"$BED/hosts" # The nodes through which each Spegel finds the others.
  echo 'nameserver 127.0.0.1' >"$BED/resolv.conf"
  for file in hosts resolv.conf; do mount --bind "$BED/$file" "/etc/$file"; done
  ip link add bed0 type bridge
  ip addr add $CONTROL_PLANE/24 dev bed0
  ip link set bed0 up
  route_to_pods
  "$@" || exit
}

# isolate gives new namespaces their own system folders, under the folder $1.
isolate() {
  mount -t tmpfs tmpfs /run
  mount --bind "$1/var/lib" /var/lib
  mount --bind "$1/var/log" /var/log
  mount_sys
  ip link set lo up
}

# route_to_pods sends the pod range of each node, but for that of node $1, to the node.
route_to_pods() {
  for n in {1..9}; do
    [ "$n" = "${1:-}" ] || ip route add "10.244.$n.0/24" via "10.200.0.1$n"
  done
}

case ${1:-} in
inside | inside_node)
  [ $$ = 1 ] || die "$1 works only within the namespaces"
  "$@"
  ;;
boot | boot_api | join | leave | on | restart)
  [ "$(hostname)" = bed ] || die "$1 works only within the namespaces"
  "$@"
  ;;
in_cgroups | below_cgroups) "$@" ;;
'') die "give a command" ;;
*) outside "$@" ;;
esac
