//! Turns a container's spec and the driver's settings into the engine's request. No I/O.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, ResourcesUlimits,
};
use serde_json::{Value, json};

use super::{DockerConfig, Engine, volumes};
pub(super) use crate::spec::{INSTALLATION_LABEL, RUN_LABEL};
use crate::{
    Allowance, ContainerSpec, Mount, SandboxPolicy, User, VolumeMount,
    cgroup::{CPU_PERIOD_MICROS, cpu_quota},
};

/// `network` is the engine's network mode, or `None` for its default network.
pub(super) fn create_body(
    config: &DockerConfig,
    engine: &Engine,
    spec: &ContainerSpec,
    network: Option<&str>,
) -> ContainerCreateBody {
    let policy = &spec.sandbox;
    let user = match policy.user {
        User::Unprivileged { uid, gid } => Some((uid, gid)),
        User::OfImage => None,
        User::Janitor => Some((0, 0)),
    };
    let read_only = policy.read_only_root;
    let memory = Some(signed(spec.memory_bytes));
    let volumes = spec.volumes.iter().map(|it| bind_volume(config, it));

    // KernelMemory and MemorySwappiness stay unset, since cgroup v2 has neither.
    let host_config = HostConfig {
        init: Some(true),
        memory,
        memory_swap: memory,
        cpu_period: cpu_quota(spec.millicpus).and(Some(CPU_PERIOD_MICROS)),
        cpu_quota: cpu_quota(spec.millicpus),
        pids_limit: (policy.max_pids > 0).then(|| signed(policy.max_pids)),
        ulimits: Some(ulimits(policy)),
        cap_drop: user.map(|_| vec!["ALL".into()]),
        cap_add: (policy.user == User::Janitor)
            .then(|| vec!["CHOWN".into(), "DAC_OVERRIDE".into(), "FOWNER".into()]),
        security_opt: user.map(|_| vec!["no-new-privileges".into()]),
        readonly_rootfs: Some(read_only),
        storage_opt: (policy.max_root_mib > 0)
            .then(|| [("size".into(), format!("{}M", policy.max_root_mib))].into()),
        tmpfs: (read_only || spec.tmpfs_bytes > 0)
            .then(|| [("/tmp".into(), tmpfs_options(engine, spec, user))].into()),
        binds: Some(spec.mounts.iter().map(bind).chain(volumes).collect()),
        network_mode: network.map(String::from),
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        }),
        ..Default::default()
    };
    ContainerCreateBody {
        image: Some(spec.image_id.clone()),
        // Given an entrypoint, the engine drops the image's command too.
        entrypoint: Some(spec.argv.clone()),
        cmd: Some(Vec::new()),
        working_dir: spec.workdir.clone(),
        env: Some(spec.env.clone()),
        user: user.map(|(uid, gid)| format!("{uid}:{gid}")),
        hostname: network.is_none().then(own_hostname).flatten(),
        labels: Some(labels(config, spec)),
        // A check would run the image's code in a parked container, and fail in a frozen one.
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".into()]),
            ..Default::default()
        }),
        host_config: Some(host_config),
        ..Default::default()
    }
}

/// The path and the body of a change to a running container's limits.
pub(super) fn resize_request(engine: &Engine, name: &str, allowance: Allowance) -> (String, Value) {
    let memory = signed(allowance.memory_bytes);
    // In an update, zero would mean "unchanged".
    let quota = cpu_quota(allowance.millicpus).unwrap_or(-1);
    let pids = (allowance.max_pids > 0).then(|| signed(allowance.max_pids));
    if engine.lacks_update_route() {
        let limits = json!({
            "memory": {"limit": memory, "swap": memory},
            "cpu": {"period": CPU_PERIOD_MICROS, "quota": quota},
            "pids": pids.map(|limit| json!({"limit": limit})),
        });
        return (format!("/v4.3.0/libpod/containers/{name}/update"), limits);
    }
    let limits = json!({
        "Memory": memory, "MemorySwap": memory, "CpuPeriod": CPU_PERIOD_MICROS, "CpuQuota": quota,
        "PidsLimit": pids,
    });
    (format!("/containers/{name}/update"), limits)
}

fn ulimits(policy: &SandboxPolicy) -> Vec<ResourcesUlimits> {
    let limits = [
        ("nofile", policy.max_open_files),
        ("memlock", policy.max_locked_bytes),
        ("sigpending", policy.max_pending_signals),
        ("msgqueue", policy.max_message_queue_bytes),
    ];
    let both = |(name, limit): (&str, u64)| ResourcesUlimits {
        name: Some(name.into()),
        soft: Some(signed(limit)),
        hard: Some(signed(limit)),
    };
    limits.map(both).into()
}

fn tmpfs_options(engine: &Engine, spec: &ContainerSpec, user: Option<(u32, u32)>) -> String {
    let mut options = vec![match spec.sandbox.tmp_is_executable {
        true => "mode=1777,exec".to_owned(),
        false => "mode=1777,noexec".to_owned(),
    }];
    if spec.tmpfs_bytes > 0 {
        options.push(format!("size={}", spec.tmpfs_bytes));
    }
    // The user owns it, since some versions of runc give it the mode of the image's own /tmp.
    if engine.is_podman {
        // Podman refuses the options below, and by default fills a tmpfs from the image.
        options.push("U,notmpcopyup".to_owned());
    } else {
        options.extend(user.map(|(uid, gid)| format!("uid={uid},gid={gid}")));
        if spec.sandbox.max_tmpfs_inodes > 0 {
            options.push(format!("nr_inodes={}", spec.sandbox.max_tmpfs_inodes));
        }
    }
    options.join(",")
}

/// Only this older syntax can ask for an SELinux relabel. Read-only mounts hold files that
/// containers share, so they get the shared label, and the others a private one.
fn bind(mount: &Mount) -> String {
    let options = if mount.read_only { "ro,z" } else { "rw,Z" };
    format!("{}:{}:{options}", mount.source, mount.target)
}

fn bind_volume(config: &DockerConfig, mount: &VolumeMount) -> String {
    let name = volumes::engine_name(config, &mount.volume);
    let access = if mount.read_only { "ro" } else { "rw" };
    let seed = if mount.seeded { "" } else { ",nocopy" };
    format!("{name}:{}:{access}{seed}", mount.target)
}

fn labels(config: &DockerConfig, spec: &ContainerSpec) -> HashMap<String, String> {
    let mut labels: HashMap<_, _> = spec.labels.iter().cloned().collect();
    labels.insert(INSTALLATION_LABEL.into(), config.installation.clone());
    labels.insert(RUN_LABEL.into(), config.run.clone());
    if let Some(tag) = &config.label_tag {
        labels.insert("fn-agent-classifier".into(), tag.clone());
        labels.insert("fn-agent-instance".into(), config.run.clone());
    }
    labels
}

fn own_hostname() -> Option<String> {
    nix::unistd::gethostname().ok()?.into_string().ok()
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
