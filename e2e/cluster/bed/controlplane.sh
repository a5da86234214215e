# The control plane of cluster.sh. It is no node, so it reaches pods but not Services.

certificates() {
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
  leaf() {
    openssl req -x509 "${key[@]}" -CA pki/ca.crt -CAkey pki/ca.key -subj "$2" -keyout "pki/$1.key" -out "pki/$1.crt" \
      -addext basicConstraints=CA:FALSE -addext "subjectAltName=$3"
  }
  openssl req -x509 "${key[@]}" -subj /CN=bed -keyout pki/ca.key -out pki/ca.crt
  leaf server /CN=bed "IP:$CONTROL_PLANE,IP:10.96.0.1"
  leaf admin /O=system:masters/CN=admin DNS:admin
  openssl genrsa -out pki/accounts.key 2048
}

boot_api() {
  cd "$BED"
  certificates 2>log/openssl
  (umask 077 && cat >kubeconfig) <<END
apiVersion: v1
kind: Config
current-context: bed
clusters: [{name: bed, cluster: {server: "https://$CONTROL_PLANE:6443", certificate-authority: $BED/pki/ca.crt}}]
users: [{name: admin, user: {client-certificate: $BED/pki/admin.crt, client-key: $BED/pki/admin.key}}]
contexts: [{name: bed, context: {cluster: bed, user: admin}}]
END
  run etcd etcd --data-dir etcd --unsafe-no-fsync \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  run kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --authorization-mode RBAC \
    --bind-address $CONTROL_PLANE --advertise-address $CONTROL_PLANE --service-cluster-ip-range $SERVICES \
    --enable-aggregator-routing --kubelet-preferred-address-types InternalIP \
    --tls-cert-file pki/server.crt --tls-private-key-file pki/server.key --client-ca-file pki/ca.crt \
    --kubelet-client-certificate pki/admin.crt --kubelet-client-key pki/admin.key \
    --service-account-key-file pki/accounts.key --service-account-signing-key-file pki/accounts.key \
    --service-account-issuer https://kubernetes.default.svc
  await kubectl get --raw /readyz
}

boot() {
  boot_api
  run kube-controller-manager kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file pki/accounts.key --root-ca-file pki/ca.crt --flex-volume-plugin-dir "$BED/flex"
  run kube-scheduler kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  await kubectl get serviceaccount default
}
