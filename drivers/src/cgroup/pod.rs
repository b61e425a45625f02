//! What only a pod needs of its cgroup, since Kubernetes' API has no word for it or is slow to say.

use std::{fs, path::Path};

use super::{Cgroup, File, Version, cpu_quota, read_number};
use crate::Allowance;

impl Cgroup {
    /// `path` is the `cgroupsPath` of the container's OCI spec.
    pub(crate) fn of_pod(root: &Path, path: &str) -> Option<Cgroup> {
        Cgroup::open(root, &place(path)?)
    }

    /// Whether these are its limits on memory and CPU.
    pub fn has(&self, allowance: Allowance) -> bool {
        let (memory, cpu) = match self.version {
            Version::V1 => ("memory.limit_in_bytes", "cpu.cfs_quota_us"),
            Version::V2 => ("memory.max", "cpu.max"),
        };
        let first_number = |directory: &Path, name| {
            let text = fs::read_to_string(directory.join(name)).ok()?;
            text.split_whitespace().next()?.parse::<i64>().ok()
        };
        // The kernel rounds down to a page, of 64 KiB at most.
        let is_near = |bytes: i64| allowance.memory_bytes.abs_diff(bytes.unsigned_abs()) < 64 << 10;
        first_number(&self.memory_directory, memory).is_some_and(is_near)
            && first_number(&self.cpu_directory, cpu) == cpu_quota(allowance.millicpus)
    }

    /// How many of its processes the kernel has killed for want of memory.
    pub fn memory_kills(&self) -> Option<u64> {
        let file = File::open(self.memory_directory.join(match self.version {
            Version::V1 => "memory.oom_control",
            Version::V2 => "memory.events",
        }));
        read_number(&file.ok()?, "oom_kill ")
    }
}

/// Under systemd the path is `a-b.slice:prefix:id`, which is at `a.slice/a-b.slice/prefix-id.scope`.
fn place(path: &str) -> Option<String> {
    let place = match path.split(':').collect::<Vec<_>>()[..] {
        [slice, prefix, id] => {
            let name = slice.strip_suffix(".slice")?;
            let above = name.match_indices('-').map(|(end, _)| &name[..end]);
            let above: String = above.map(|name| format!("{name}.slice/")).collect();
            format!("{above}{slice}/{prefix}-{id}.scope")
        }
        [directory] => directory.strip_prefix('/')?.to_owned(),
        _ => return None,
    };
    let is_plain = place.split('/').all(|part| !matches!(part, "" | ".."));
    is_plain.then_some(place)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_under_systemd_and_version_2_is_found_and_read() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join(
            "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice/crio-ab.scope",
        );
        fs::create_dir_all(&directory).unwrap();
        fs::write(root.path().join("cgroup.controllers"), "memory\n").unwrap();
        for (name, text) in [
            ("memory.max", "1048576\n"),
            ("cpu.max", "50000 100000\n"),
            ("memory.events", "oom 3\noom_kill 2\n"),
        ] {
            fs::write(directory.join(name), text).unwrap();
        }

        let cgroup =
            Cgroup::of_pod(root.path(), "kubepods-burstable-pod1_2.slice:crio:ab").unwrap();

        let has = |memory_bytes, millicpus| {
            cgroup.has(Allowance {
                memory_bytes,
                millicpus,
                max_pids: 0,
            })
        };
        assert!(has(1 << 20, 500) && !has(2 << 20, 500) && !has(1 << 20, 600));
        assert_eq!(cgroup.memory_kills(), Some(2));
        for path in ["", "/", "/kubepods.slice/..", "a:b"] {
            assert!(Cgroup::of_pod(root.path(), path).is_none(), "{path}");
        }
    }
}
