//! One endpoint's bounded queue, and the task that delivers it.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{sleep, timeout},
};

use super::endpoint::{Connection, Endpoint};
use crate::model::Time;

/// For each endpoint: some 20,000 ordinary lines.
pub(super) const MAX_QUEUED_BYTES: usize = 4 << 20;
const LINES_PER_WRITE: usize = 128;
const IO_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
const FACILITY_USER: u8 = 1;

static SINKS: LazyLock<Mutex<HashMap<Endpoint, Weak<Sink>>>> = LazyLock::new(Mutex::default);
/// Over all endpoints, those that nothing writes to any more included.
static UNSENT_LINES: AtomicUsize = AtomicUsize::new(0);
static HOSTNAME: LazyLock<String> = LazyLock::new(|| {
    nix::unistd::gethostname()
        .ok()
        .and_then(|name| name.into_string().ok())
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "-".to_owned())
});

#[derive(Clone, Copy, Debug)]
pub enum Severity {
    Error = 3,
    Warning = 4,
    Info = 6,
    Debug = 7,
}

pub struct Sink {
    endpoint: Endpoint,
    queue: mpsc::UnboundedSender<Queued>,
    /// A permit for each byte that the queue may still take.
    room: Arc<Semaphore>,
}

struct Queued {
    frame: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl Drop for Queued {
    fn drop(&mut self) {
        UNSENT_LINES.fetch_sub(1, Relaxed);
    }
}

impl Sink {
    /// The one sink of this endpoint. Its connection closes when the last user has dropped it.
    pub fn shared(endpoint: &Endpoint) -> Arc<Self> {
        let mut sinks = SINKS.lock();
        if let Some(sink) = sinks.get(endpoint).and_then(Weak::upgrade) {
            return sink;
        }
        let (queue, receiver) = mpsc::unbounded_channel();
        tokio::spawn(deliver(endpoint.clone(), receiver));
        let sink = Arc::new(Self {
            endpoint: endpoint.clone(),
            queue,
            room: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)),
        });
        sinks.retain(|_, sink| sink.strong_count() > 0);
        sinks.insert(endpoint.clone(), Arc::downgrade(&sink));
        sink
    }

    /// Queues one line as an RFC 5424 message, or drops it if the queue is full.
    pub fn send(&self, severity: Severity, tag: &str, message_id: Option<&str>, line: &[u8]) {
        let header = format!(
            "<{priority}>1 {time} {host} {tag} {pid} {message_id} - ",
            priority = FACILITY_USER * 8 + severity as u8,
            time = Time::now(),
            host = *HOSTNAME,
            pid = std::process::id(),
            message_id = message_id.unwrap_or("-"),
        );
        let frame = self.endpoint.frame([header.as_bytes(), line].concat());
        let size = u32::try_from(frame.len()).unwrap_or(u32::MAX);
        let Ok(room) = Arc::clone(&self.room).try_acquire_many_owned(size) else {
            return count_dropped(1);
        };
        UNSENT_LINES.fetch_add(1, Relaxed);
        if self.queue.send(Queued { frame, _room: room }).is_err() {
            count_dropped(1);
        }
    }
}

/// Gives queued lines up to `limit` to leave, before the process exits.
pub async fn flush(limit: Duration) {
    let all_sent = async {
        while UNSENT_LINES.load(Relaxed) > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let _ = timeout(limit, all_sent).await;
}

fn count_dropped(lines: usize) {
    metrics::counter!("fn_log_lines_dropped_total").increment(lines as u64);
}

async fn deliver(endpoint: Endpoint, mut queue: mpsc::UnboundedReceiver<Queued>) {
    let mut connection = None;
    let mut batch = Vec::new();
    let mut retry_after = FIRST_RETRY;
    loop {
        if batch.is_empty() {
            tokio::select! {
                biased;
                () = hung_up(&mut connection) => {
                    connection = None;
                    continue;
                }
                count = queue.recv_many(&mut batch, LINES_PER_WRITE) => if count == 0 { return },
            }
        }
        let sent = timeout(IO_TIMEOUT, send(&endpoint, &mut connection, &mut batch)).await;
        let Err(error) = sent.unwrap_or_else(|elapsed| Err(elapsed.into())) else {
            retry_after = FIRST_RETRY;
            continue;
        };
        // Part of a failed write may have arrived, so only lines that never left are kept.
        if connection.take().is_some() {
            count_dropped(batch.drain(..).len());
        }
        if retry_after == FIRST_RETRY {
            tracing::warn!(%endpoint, %error, "cannot send to syslog; retrying");
        }
        if queue.is_closed() {
            return count_dropped(batch.len() + queue.len());
        }
        sleep(retry_after).await;
        retry_after = SLOWEST_RETRY.min(retry_after * 2);
    }
}

async fn hung_up(connection: &mut Option<Connection>) {
    match connection {
        Some(connection) => connection.closed().await,
        None => std::future::pending().await,
    }
}

async fn send(
    endpoint: &Endpoint,
    connection: &mut Option<Connection>,
    batch: &mut Vec<Queued>,
) -> io::Result<()> {
    let connection = match connection {
        Some(connection) => connection,
        None => connection.insert(endpoint.connect().await?),
    };
    let frames: Vec<&[u8]> = batch.iter().map(|queued| &queued.frame[..]).collect();
    connection.send(&frames).await?;
    batch.clear();
    Ok(())
}
