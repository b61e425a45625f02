//! Turns a container's spec into a pod's manifest. No I/O.

use std::{num::NonZero, sync::LazyLock, thread};

use serde_json::{Map, Value, json};

use super::{Node, volumes};
use crate::{
    Allowance, ContainerSpec, DriverError, Result, User,
    spec::{INSTALLATION_LABEL, RUN_LABEL},
};

const CONTAINER: &str = "function";
/// What a function with no `cpus` asks of its node. It is a weight too, and none would starve it.
const LEAST_MILLICPUS: u64 = 10;

static ALL_MILLICPUS: LazyLock<u64> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get) as u64 * 1000);

/// Whether it can be an object's name, and so go into a request's path as it is.
pub(super) fn is_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "-.".contains(c))
}

/// `image` is an id, so the pod runs that very image or none.
pub(super) fn pod(node: &Node, spec: &ContainerSpec, image: &str) -> Result<Value> {
    let (volumes, mounts) = mounts(node, spec)?;
    let (mut labels, mut annotations) = (Map::new(), Map::new());
    for (key, value) in &spec.labels {
        match is_label_value(value) {
            true => labels.insert(key.clone(), json!(value)),
            false => annotations.insert(key.clone(), json!(value)),
        };
    }
    labels.insert(INSTALLATION_LABEL.into(), json!(node.config.installation));
    labels.insert(RUN_LABEL.into(), json!(node.config.run));
    let variables = spec.env.iter().filter_map(|entry| entry.split_once('='));
    let variables = variables.map(|(name, value)| json!({"name": name, "value": literal(value)}));
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": spec.name,
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": [node.own_pod.as_owner],
        },
        "spec": {
            "nodeName": node.own_pod.node,
            "tolerations": node.own_pod.tolerations,
            "restartPolicy": "Never",
            // With none, a deletion would drop the object while its processes still ran.
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "volumes": volumes,
            "containers": [{
                "name": CONTAINER,
                "image": image,
                "imagePullPolicy": "Never",
                "command": Vec::from_iter(spec.argv.iter().map(|word| literal(word))),
                "workingDir": spec.workdir,
                "env": Vec::from_iter(variables),
                "resources": resources(size(spec)),
                "securityContext": security(spec)?,
                "volumeMounts": mounts,
            }],
        },
    }))
}

pub(super) fn size(spec: &ContainerSpec) -> Allowance {
    Allowance {
        memory_bytes: spec.memory_bytes,
        millicpus: spec.millicpus,
        max_pids: 0,
    }
}

/// The patch that gives a running pod these limits.
pub(super) fn resize(allowance: Allowance) -> Value {
    json!({"spec": {"containers": [{"name": CONTAINER, "resources": resources(allowance)}]}})
}

/// A resize cannot take a limit away, so no limit on CPU is given as all that the node has.
pub(super) fn as_enforced(allowance: Allowance) -> Allowance {
    Allowance {
        millicpus: NonZero::new(allowance.millicpus).map_or(*ALL_MILLICPUS, NonZero::get),
        ..allowance
    }
}

fn resources(allowance: Allowance) -> Value {
    let memory = allowance.memory_bytes.to_string();
    // Always below the limit, since a resize must not change the pod's class of service.
    let request = (allowance.millicpus.checked_sub(1)).unwrap_or(LEAST_MILLICPUS);
    let limit = as_enforced(allowance).millicpus;
    json!({
        "requests": {"memory": memory, "cpu": format!("{request}m")},
        "limits": {"memory": memory, "cpu": format!("{limit}m")},
    })
}

fn security(spec: &ContainerSpec) -> Result<Value> {
    let (uid, gid, capabilities): (_, _, &[_]) = match spec.sandbox.user {
        User::Unprivileged { uid, gid } => (uid, gid, &[]),
        User::Janitor => (0, 0, &["CHOWN", "DAC_OVERRIDE", "FOWNER"]),
        User::OfImage => {
            let cause = "a pod cannot run as its image's user, which `sandbox: docker` asks for";
            return Err(DriverError::Unsupported(cause.into()));
        }
    };
    Ok(json!({
        "runAsUser": uid,
        "runAsGroup": gid,
        "runAsNonRoot": uid != 0,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"], "add": capabilities},
        "readOnlyRootFilesystem": true,
        "seccompProfile": {"type": "RuntimeDefault"},
    }))
}

/// The pod's volumes, and the container's mounts of them.
fn mounts(node: &Node, spec: &ContainerSpec) -> Result<(Vec<Value>, Vec<Value>)> {
    let mut all = Vec::new();
    for mount in &spec.mounts {
        let source = json!({"hostPath": {"path": mount.source}});
        all.push((source, mount.target.as_str(), mount.read_only));
    }
    for mount in &spec.volumes {
        let path = volumes::path_on_node(node, &mount.volume)?;
        let source = json!({"hostPath": {"path": path, "type": "Directory"}});
        all.push((source, &mount.target, mount.read_only));
    }
    if all.iter().all(|(_, target, _)| *target != "/tmp") {
        let size = (spec.tmpfs_bytes > 0).then(|| spec.tmpfs_bytes.to_string());
        let source = json!({"emptyDir": {"medium": "Memory", "sizeLimit": size}});
        all.push((source, "/tmp", false));
    }
    let named = all.into_iter().enumerate();
    let pairs = named.map(|(index, (mut volume, target, read_only))| {
        let name = format!("mount-{index}");
        volume["name"] = json!(name);
        let mount = json!({"name": name, "mountPath": target, "readOnly": read_only});
        (volume, mount)
    });
    Ok(pairs.unzip())
}

/// kubelet would replace `$(NAME)`, and read `$$` as `$`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn is_label_value(value: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    value.len() <= 63
        && value.starts_with(is_plain)
        && value.ends_with(is_plain)
        && value.chars().all(|c| is_plain(c) || "-_.".contains(c))
}
