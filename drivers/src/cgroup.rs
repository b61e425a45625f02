//! A container's cgroup files, held open so that using them costs one system call each.

#[cfg(feature = "kubernetes")]
mod pod;

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{Allowance, Usage};

pub(crate) const CGROUP_ROOT: &str = "/sys/fs/cgroup";
pub(crate) const CPU_PERIOD_MICROS: i64 = 100_000;
/// The kernel refuses less.
const LEAST_CPU_QUOTA_MICROS: i64 = 1_000;

#[derive(Debug)]
pub(crate) struct Cgroup {
    version: Version,
    /// Under version 2 these three are the same.
    memory_directory: PathBuf,
    cpu_directory: PathBuf,
    pids_directory: PathBuf,
    peak_memory: Option<File>,
    cpu_time: Option<File>,
    freezer: Option<File>,
}

#[derive(Clone, Copy, Debug)]
enum Version {
    V1,
    V2,
}

impl Cgroup {
    /// Looks under `root` in the places where engines put the container with this id.
    pub(crate) fn find(root: &Path, id: &str) -> Option<Cgroup> {
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        (places(id).iter()).find_map(|place| Cgroup::open(root, place))
    }

    fn open(root: &Path, place: &str) -> Option<Cgroup> {
        match root.join("cgroup.controllers").exists() {
            true => Cgroup::open_v2(&root.join(place)),
            false => Cgroup::open_v1(root, place),
        }
    }

    fn open_v1(root: &Path, place: &str) -> Option<Cgroup> {
        let file = |controller, name| root.join(controller).join(place).join(name);
        root.join("memory").join(place).is_dir().then(|| Cgroup {
            version: Version::V1,
            memory_directory: root.join("memory").join(place),
            cpu_directory: root.join("cpu").join(place),
            pids_directory: root.join("pids").join(place),
            peak_memory: File::open(file("memory", "memory.max_usage_in_bytes")).ok(),
            cpu_time: File::open(file("cpuacct", "cpuacct.usage")).ok(),
            freezer: open_to_write(&file("freezer", "freezer.state")),
        })
    }

    fn open_v2(directory: &Path) -> Option<Cgroup> {
        directory.is_dir().then(|| Cgroup {
            version: Version::V2,
            memory_directory: directory.to_owned(),
            cpu_directory: directory.to_owned(),
            pids_directory: directory.to_owned(),
            // Linux has this file since 5.19.
            peak_memory: File::open(directory.join("memory.peak")).ok(),
            cpu_time: File::open(directory.join("cpu.stat")).ok(),
            freezer: open_to_write(&directory.join("cgroup.freeze")),
        })
    }

    /// A figure is absent when the kernel does not keep it, or the container has stopped.
    pub fn usage(&self) -> Usage {
        let read = |file: &Option<File>, prefix| read_number(file.as_ref()?, prefix);
        Usage {
            peak_memory_bytes: read(&self.peak_memory, ""),
            cpu_time: match self.version {
                Version::V1 => read(&self.cpu_time, "").map(Duration::from_nanos),
                Version::V2 => read(&self.cpu_time, "usage_usec ").map(Duration::from_micros),
            },
        }
    }

    /// Blocks. Reclaiming takes root, and without it this only measures.
    pub fn reclaim(&self, if_over: u64) -> Option<u64> {
        let path = |name| self.memory_directory.join(name);
        let write = |name, text: &str| {
            // The kernel reports it as an error when it could not take all that was asked for.
            let _ = open_to_write(&path(name)).map(|file| file.write_at(text.as_bytes(), 0));
        };
        let counter = File::open(path(match self.version {
            Version::V1 => "memory.usage_in_bytes",
            Version::V2 => "memory.current",
        }));
        let in_use = || read_number(counter.as_ref().ok()?, "");
        let before = in_use()?;
        match self.version {
            _ if before <= if_over => return Some(before),
            Version::V1 => write("memory.force_empty", "0"),
            Version::V2 => {
                // What has been swapped out stays there when the allowance is taken away again.
                let allowance = "memory.swap.max";
                let usual = fs::read_to_string(path(allowance));
                write(allowance, "max");
                write("memory.reclaim", &before.to_string());
                write(allowance, usual.as_deref().unwrap_or("0"));
            }
        }
        in_use()
    }

    /// Blocks, and takes root. After an error only some of the limits may have changed.
    pub fn resize(&self, allowance: Allowance) -> io::Result<()> {
        let memory = |name| {
            write(
                &self.memory_directory,
                name,
                &allowance.memory_bytes.to_string(),
            )
        };
        let quota_file = match self.version {
            Version::V1 => {
                // The limit with swap can never be the lower, so it rises first and falls last.
                let with_swap = || match memory("memory.memsw.limit_in_bytes") {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                    written => written,
                };
                let early = with_swap();
                memory("memory.limit_in_bytes")?;
                early.or_else(|_| with_swap())?;
                "cpu.cfs_quota_us"
            }
            Version::V2 => {
                memory("memory.max")?;
                "cpu.max"
            }
        };
        if let Some(quota) = cpu_quota(allowance.millicpus) {
            write(&self.cpu_directory, quota_file, &quota.to_string())?;
        }
        self.limit_pids(allowance.max_pids)
    }

    /// Zero leaves the limit as it is.
    pub fn limit_pids(&self, most: u64) -> io::Result<()> {
        match most {
            0 => Ok(()),
            most => write(&self.pids_directory, "pids.max", &most.to_string()),
        }
    }

    /// Whether this process may write the freezer.
    pub fn can_freeze(&self) -> bool {
        self.freezer.is_some()
    }

    /// Returns without waiting for the processes to stop. A thaw cancels a freeze under way.
    pub fn set_frozen(&self, frozen: bool) -> io::Result<()> {
        let freezer = self.freezer.as_ref().ok_or_else(|| {
            io::Error::new(
                io::ErrorKind::PermissionDenied,
                "the cgroup's freezer is not writable",
            )
        })?;
        let state = match (self.version, frozen) {
            (Version::V1, true) => "FROZEN",
            (Version::V1, false) => "THAWED",
            (Version::V2, true) => "1",
            (Version::V2, false) => "0",
        };
        freezer.write_all_at(state.as_bytes(), 0)
    }
}

/// Microseconds of each [`CPU_PERIOD_MICROS`].
pub(crate) fn cpu_quota(millicpus: u64) -> Option<i64> {
    let per_millicpu = CPU_PERIOD_MICROS / 1000;
    let quota = i64::try_from(millicpus).map_or(i64::MAX, |it| it.saturating_mul(per_millicpu));
    (millicpus > 0).then_some(quota.max(LEAST_CPU_QUOTA_MICROS))
}

/// Docker's and then Podman's, each under the cgroupfs driver, under systemd, and rootless.
fn places(id: &str) -> [String; 6] {
    let uid = nix::unistd::getuid();
    let user = format!("user.slice/user-{uid}.slice/user@{uid}.service/user.slice");
    [
        format!("docker/{id}"),
        format!("system.slice/docker-{id}.scope"),
        format!("{user}/docker-{id}.scope"),
        format!("libpod_parent/libpod-{id}"),
        format!("machine.slice/libpod-{id}.scope"),
        format!("{user}/libpod-{id}.scope"),
    ]
}

fn write(directory: &Path, name: &str, text: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).open(directory.join(name))?;
    io::Write::write_all(&mut file, text.as_bytes())
}

fn open_to_write(path: &Path) -> Option<File> {
    OpenOptions::new().write(true).open(path).ok()
}

/// The number on the first line that starts with `prefix`.
fn read_number(file: &File, prefix: &str) -> Option<u64> {
    let mut buffer = [0; 512];
    let length = file.read_at(&mut buffer, 0).ok()?;
    let mut lines = buffer[..length].split(|&byte| byte == b'\n');
    let digits = lines.find_map(|line| line.strip_prefix(prefix.as_bytes()))?;
    str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123abcd";

    #[test]
    fn version_2_is_read_and_frozen_in_every_layout() {
        for place in places(ID) {
            let root = tempfile::tempdir().unwrap();
            let directory = root.path().join(&place);
            fs::create_dir_all(&directory).unwrap();
            fs::write(root.path().join("cgroup.controllers"), "cpu memory\n").unwrap();
            fs::write(directory.join("memory.peak"), "4096\n").unwrap();
            fs::write(directory.join("cpu.stat"), "usage_usec 1500\nuser_usec 9\n").unwrap();
            fs::write(directory.join("cgroup.freeze"), "0\n").unwrap();

            let cgroup = Cgroup::find(root.path(), ID).expect(&place);
            assert_eq!(cgroup.usage().peak_memory_bytes, Some(4096));
            assert_eq!(cgroup.usage().cpu_time, Some(Duration::from_micros(1500)));
            fs::write(directory.join("memory.peak"), "8192\n").unwrap();
            assert_eq!(cgroup.usage().peak_memory_bytes, Some(8192));

            for (frozen, state) in [(true, "1\n"), (false, "0\n")] {
                cgroup.set_frozen(frozen).unwrap();
                assert_eq!(
                    fs::read_to_string(directory.join("cgroup.freeze")).unwrap(),
                    state
                );
            }
        }
    }

    #[test]
    fn version_2_is_asked_for_all_its_memory_and_left_without_swap() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("docker").join(ID);
        fs::create_dir_all(&directory).unwrap();
        fs::write(root.path().join("cgroup.controllers"), "memory\n").unwrap();
        for (name, text) in [("current", "8192\n"), ("swap.max", "0\n"), ("reclaim", "")] {
            fs::write(directory.join(format!("memory.{name}")), text).unwrap();
        }

        assert_eq!(
            Cgroup::find(root.path(), ID).unwrap().reclaim(0),
            Some(8192)
        );

        let read = |name| fs::read_to_string(directory.join(name)).unwrap();
        assert_eq!(read("memory.reclaim"), "8192");
        assert!(read("memory.swap.max").starts_with("0\n"));
    }

    #[test]
    fn version_2_is_resized_only_where_every_limit_can_be_written() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("docker").join(ID);
        fs::create_dir_all(&directory).unwrap();
        fs::write(root.path().join("cgroup.controllers"), "memory\n").unwrap();
        let cgroup = Cgroup::find(root.path(), ID).unwrap();
        let allowance = Allowance {
            memory_bytes: 4096,
            millicpus: 1500,
            max_pids: 7,
        };
        let files = ["memory.max", "cpu.max", "pids.max"].map(|name| directory.join(name));
        for file in &files {
            assert!(cgroup.resize(allowance).is_err());
            fs::write(file, "").unwrap();
        }

        cgroup.resize(allowance).unwrap();

        let written = files.map(|file| fs::read_to_string(file).unwrap());
        assert_eq!(written, ["4096", "150000", "7"]);
    }

    #[test]
    fn missing_files_give_no_figures_and_no_freezer() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("memory/docker").join(ID)).unwrap();

        let cgroup = Cgroup::find(root.path(), ID).unwrap();
        assert_eq!(cgroup.usage(), Usage::default());
        assert!(!cgroup.can_freeze());
        assert!(cgroup.set_frozen(true).is_err());
    }

    #[test]
    fn only_an_id_finds_a_cgroup() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("memory/docker")).unwrap();
        for id in ["", ".", "..", ID] {
            assert!(Cgroup::find(root.path(), id).is_none(), "{id}");
        }
    }
}
