# shellcheck shell=bash
# shellcheck disable=SC2034
# Shared by the scripts of the test cluster.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

readonly here=$root/scripts/kubernetes
readonly state=$root/target/cluster
readonly conda_packages=(kubernetes-{server,node,client}"=1.34.3" etcd)
readonly debian_packages=(containerd runc containernetworking-plugins)
programs=$root/target/tools/cluster-$(digest <<<"${conda_packages[*]} ${debian_packages[*]}")
readonly programs
readonly nodes=(node-1 node-2)
# These addresses exist only in the cluster's own namespaces, from which no route leads out.
readonly control_address=10.77.0.1 api_address=10.96.0.1

export PATH=$programs/conda/bin:$programs/debian/usr/bin:$programs/debian/usr/sbin:$PATH:/usr/sbin:/sbin
export KUBECONFIG=$state/admin.conf KUBECACHEDIR=$state/kubectl
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

node_address() { echo "10.77.0.1${1#node-}"; }
pod_network() { echo "10.78.${1#node-}.0/24"; }

# Repeats a command until it succeeds, for three minutes at most. $1 says what is awaited.
await() {
    local what=$1 deadline=$((SECONDS + 180))
    shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "gave up waiting for $what; the logs are in $state/logs"
        sleep 0.3
    done
}

# Prints the directory, controllers and mount point of this process's cgroup in each hierarchy.
hierarchies() {
    local controllers path mount
    while IFS=: read -r _ controllers path; do
        mount=/sys/fs/cgroup/${controllers#name=}
        if [[ -n $controllers && -d $mount ]]; then echo "$mount${path%/} $controllers $mount"; fi
    done </proc/self/cgroup
}
