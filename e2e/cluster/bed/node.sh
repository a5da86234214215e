# The nodes of cluster.sh. Each has its own namespaces, containerd, kubelet and kube-proxy.
# $BED/nodeN/etc is its /etc/containerd, and $BED/node-images/*.tar are on it from the start.

join() {
  local node=$1 n=${1#node}
  local home=$BED/$node
  mkdir -p "$home"/{etc/certs.d,cni,var/lib,var/log}
  configure_node "$home" "$n"
  make_cgroups "$node" >"$home/cgroups"
  run "$node" "$SELF" in_cgroups "$home/cgroups" "${UNSHARE[@]}" "$SELF" inside_node "$node"
  await test -e "$home/isolated"
  ip link add "$node" master bed0 up type veth peer name eth0 netns "$(child_of "$node")"
  await test -e "$home/connected"

  run_on "$node" containerd --config /etc/containerd/config.toml
  await on "$node" ctr version
  for archive in "$BED"/node-images/*.tar; do
    on "$node" ctr -n k8s.io images import "$archive" >/dev/null
  done
  run_on "$node" kubelet --config "$home/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "10.200.0.1$n"
  # The zeros keep kube-proxy away from settings of the whole machine.
  run_on "$node" kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode iptables --cluster-cidr $PODS --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  await kubectl wait --for=condition=Ready "node/$node" --timeout=5s
}

leave() {
  local node=$1
  ip link delete "$node"
  kill -KILL "$(child_of "$node")"
  remove_cgroups "$BED/$node/cgroups"
  rm -rf "${BED:?}/$node"
  kubectl delete node "$node"
  kubectl delete pods --all-namespaces --field-selector "spec.nodeName=$node" --force 2>/dev/null
}

on() { nsenter --target "$(child_of "$1")" --all "${@:2}"; }

# run_on starts a command in the background on node $1.
run_on() { run "$1-$2" nsenter --target "$(child_of "$1")" --all "${@:2}"; }

restart() {
  local name=$1-$2 pid
  pid=$(child_of "$name")
  kill "$pid"
  await test ! -e "/proc/$pid"
  launch "$name"
}

# inside_node is the node's pid 1.
inside_node() {
  local node=$1 n=${1#node}
  local home=$BED/$node
  hostname "$node"
  isolate "$home"
  mount --bind "$home/etc" /etc/containerd
  # The kubelet sets these for the whole machine, so it gets plain files in their place.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${setting%=*}
    echo "${setting#*=}" >"$BED/sysctl/$node-${key##*/}"
    mount --bind "$BED/sysctl/$node-${key##*/}" "/proc/sys/$key"
  done
  mount --make-rshared /
  touch "$home/isolated"

  await ip link set eth0 up
  ip addr add "10.200.0.1$n/24" dev eth0
  ip route add $SERVICES dev eth0
  route_to_pods "$n"
  sysctl -qw net.ipv4.ip_forward=1
  touch "$home/connected"
  # As pid 1, the shell also collects the processes whose parents have gone.
  while true; do sleep 3600; done
}

configure_node() {
  local home=$1 n=$2
  cat >"$home/cni/10-bed.conflist" <<END
{"cniVersion": "1.0.0", "name": "bed", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "10.244.$n.0/24"}}]}
END
  cat >"$home/etc/config.toml" <<END
version = 2
imports = []
[plugins."io.containerd.internal.v1.opt"]
  path = "$home/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true # Root may lack CAP_SYS_RESOURCE.
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
  conf_dir = "$home/cni"
[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "/etc/containerd/certs.d"
END
  # The disk may be shared and nearly full, so nothing is evicted for it.
  cat >"$home/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $BED/pki/ca.crt}}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
volumePluginDir: $home/flex
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
END
}
