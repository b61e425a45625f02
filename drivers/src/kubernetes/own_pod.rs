//! The pod that the server runs in, which says where its functions go and what the node's paths are.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{
    api::{Api, items, text},
    manifest::is_name,
};
use crate::{DriverError, Result};

pub(super) struct OwnPod {
    pub node: String,
    /// Of its first container, and so one that the node has.
    pub image: String,
    /// An entry of `ownerReferences`. Kubernetes deletes the functions' pods once this one is gone.
    pub as_owner: Value,
    /// So that functions may stay wherever their server may.
    pub tolerations: Value,
    /// Where each of the first container's mounts is, and its source if that is the node's.
    mounts: Vec<(PathBuf, Option<PathBuf>)>,
}

impl OwnPod {
    pub async fn read(api: &Api, name: &str) -> Result<Self> {
        let pod = match is_name(name) {
            true => api.read_pod(name).await?,
            false => None,
        };
        pod.as_ref().map(Self::of).ok_or_else(|| {
            DriverError::Invalid(format!(
                "FN_KUBERNETES_POD must name the server's own pod, and the namespace {} has no \
                 pod {name:?}",
                api.namespace()
            ))
        })
    }

    fn of(pod: &Value) -> Self {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let container = &spec["containers"][0];
        let source = |mount: &Value| {
            let volume = items(&spec["volumes"]).find(|it| it["name"] == mount["name"])?;
            let path = Path::new(volume["hostPath"]["path"].as_str()?);
            (mount["subPathExpr"].is_null()).then(|| path.join(text(&mount["subPath"])))
        };
        let mounts = items(&container["volumeMounts"]);
        Self {
            node: text(&spec["nodeName"]).to_owned(),
            image: text(&container["image"]).to_owned(),
            as_owner: json!({
                "apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"],
                // Without a controller, a pod stops `kubectl drain`.
                "controller": true,
            }),
            tolerations: spec["tolerations"].clone(),
            mounts: (mounts.map(|it| (text(&it["mountPath"]).into(), source(it)))).collect(),
        }
    }

    pub fn path_on_node(&self, path: &Path) -> Result<String> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let holders = (self.mounts.iter())
            .filter_map(|(target, source)| Some((source, path.strip_prefix(target).ok()?)));
        match holders.min_by_key(|(_, below)| below.iter().count()) {
            Some((Some(source), below)) => {
                let whole: PathBuf = source.iter().chain(below).collect();
                Ok(whole.to_string_lossy().into_owned())
            }
            _ => Err(DriverError::Invalid(format!(
                "functions cannot share {} with the server. Mount a hostPath volume there, in the \
                 first container of the server's pod",
                path.display()
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_innermost_mount_counts_and_only_if_it_is_the_nodes() {
        let pod = OwnPod::of(&json!({"spec": {
            "containers": [{"volumeMounts": [
                {"name": "disk", "mountPath": "/app"},
                {"name": "disk", "mountPath": "/app/iofs", "subPath": "sockets"},
                {"name": "scratch", "mountPath": "/app/tmp"},
            ]}],
            "volumes": [
                {"name": "disk", "hostPath": {"path": "/srv"}},
                {"name": "scratch", "emptyDir": {}},
            ],
        }}));
        let on_node = |path| pod.path_on_node(Path::new(path)).ok();
        assert_eq!(on_node("/app/iofs").unwrap(), "/srv/sockets");
        assert_eq!(on_node("/app/iofs2/a").unwrap(), "/srv/iofs2/a");
        assert_eq!([on_node("/app/tmp/a"), on_node("/tmp")], [None, None]);
    }
}
