#!/bin/sh
# Signs the certificate signing requests (CSRs) from `kdeploy cert generate-csr` with Vault.
# Usage: sign_with_vault.sh [FOLDER]
# Vault needs three PKI mounts, one for each CA: kdeploy-cluster, kdeploy-etcd and kdeploy-front-proxy (PKI_PREFIX
# replaces `kdeploy`). With separate CAs, a certificate for the API server, for example, gives no access to etcd.
set -eu
mounts=${PKI_PREFIX:-kdeploy}
cd "${1:-cluster_certs}"

chain() { vault read -field=ca_chain "$mounts-$1/cert/ca_chain" >"$2.new" && mv "$2.new" "$2"; }
chain cluster kube-ca.pem
chain etcd kube-etcd-ca.pem
chain front-proxy kube-apiserver-requestheader-ca.pem

for request in *-csr.pem; do
  [ ! -e "${request%-csr.pem}.pem" ] || continue
  case $request in
    etcd*) authority=etcd ;;
    front-proxy*) authority=front-proxy ;;
    *) authority=cluster ;;
  esac
  vault write -field=certificate "$mounts-$authority/sign-verbatim" csr=@"$request" ttl="${TTL:-8760h}" >signed.new
  mv signed.new "${request%-csr.pem}.pem"
done
