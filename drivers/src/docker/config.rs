//! The Docker driver's settings.

use std::{path::PathBuf, time::Duration};

/// Not `Debug`, since `auth` holds passwords.
#[derive(Clone)]
pub struct DockerConfig {
    /// Lasts across restarts. A sweep removes only containers that carry it.
    pub installation: String,
    /// New at every start. A sweep spares the containers that carry it.
    pub run: String,
    /// `FN_CONTAINER_LABEL_TAG`: adds Fn's two labels, for tools that look for them.
    pub label_tag: Option<String>,
    /// The engine's address. `None` finds it as the `docker` command does.
    pub host: Option<String>,
    /// Where Docker's `config.json` is. `None` means `DOCKER_CONFIG`, or else `~/.docker`.
    pub config_dir: Option<PathBuf>,

    /// `FN_MAX_PIDS`: processes and threads in one container. Zero means no limit.
    pub max_pids: u64,
    /// `FN_MAX_OPEN_FILES`. For this and the three ulimits below, zero is zero.
    pub max_open_files: u64,
    /// `FN_MAX_LOCKED_MEMORY`, in bytes.
    pub max_locked_memory: u64,
    /// `FN_MAX_PENDING_SIGNALS`.
    pub max_pending_signals: u64,
    /// `FN_MAX_MESSAGE_QUEUE`, in bytes.
    pub max_message_queue: u64,
    /// `FN_MAX_TMPFS_INODES`: files in `/tmp`. Zero leaves the kernel's default.
    pub max_tmpfs_inodes: u64,
    /// `FN_MAX_FS_SIZE_MB`: the size of a writable root. Zero means no limit.
    pub max_fs_size_mb: u64,
    /// The opposite of `FN_DISABLE_READONLY_ROOTFS`.
    pub read_only_root: bool,
    /// The opposite of `FN_DISABLE_UNPRIVILEGED_CONTAINERS`.
    pub unprivileged: bool,
    /// `FN_DOCKER_NETWORKS`.
    pub networks: Vec<String>,

    /// `FN_DOCKER_LOAD_FILE`: a `docker save` archive to load at start.
    pub load_file: Option<PathBuf>,
    /// `FN_DOCKER_AUTH`: the text of a Docker config file, used in place of the user's.
    pub auth: Option<String>,
    /// `FN_PULL_STALL_TIMEOUT_MSECS`: how long one attempt at a pull may make no progress.
    pub pull_stall_timeout: Duration,
    /// Further attempts after a failure that may pass.
    pub pull_retries: u32,
    /// `FN_IMAGE_CLEAN_MAX_SIZE`: the bytes of pulled images to keep. Zero keeps all.
    pub image_clean_max_bytes: u64,
    /// `FN_IMAGE_CLEAN_EXEMPT_TAGS`.
    pub image_clean_exempt_tags: Vec<String>,
    /// The file that remembers which images this installation pulled. `None` forgets at exit.
    pub pulled_images_file: Option<PathBuf>,
}

impl Default for DockerConfig {
    fn default() -> Self {
        DockerConfig {
            installation: String::new(),
            run: String::new(),
            label_tag: None,
            host: None,
            config_dir: None,
            // Threads count, and a JVM or a BLAS library starts one or more for each core.
            max_pids: 1024,
            // A JVM holds every jar open. Much higher slows code that closes all descriptors.
            max_open_files: 8192,
            max_locked_memory: 65_536,
            max_pending_signals: 5_000,
            max_message_queue: 819_200,
            max_tmpfs_inodes: 0,
            max_fs_size_mb: 0,
            read_only_root: true,
            unprivileged: true,
            networks: Vec::new(),
            load_file: None,
            auth: None,
            pull_stall_timeout: Duration::from_secs(60),
            pull_retries: 2,
            image_clean_max_bytes: 0,
            image_clean_exempt_tags: Vec::new(),
            pulled_images_file: None,
        }
    }
}
