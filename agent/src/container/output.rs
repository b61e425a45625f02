//! A container's stdout and stderr, and the logs that they end up in.
//!
//! Both are one FIFO. Whatever a function wrote before its reply is in the FIFO by the time the
//! reply arrives, so emptying it as each call begins and ends puts every line in the right log.

use std::{fs::File, io, sync::Arc};

use parking_lot::Mutex;
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;

use crate::Observer;

/// The most that a pipe can hold. It bounds a drain against a writer that never stops.
const LARGEST_PIPE: usize = 1 << 20;
const CHUNK: usize = 8192;

pub struct Output {
    fifo: pipe::Receiver,
    max_log_bytes: usize,
    logs: Mutex<Logs>,
    /// Every writer has gone, which nearly always means that the process has died.
    pub closed: CancellationToken,
}

struct Logs {
    /// What was written before the first call, which inherits it.
    startup: Option<Log>,
    calls: Vec<(Arc<str>, Log)>,
    observer: Option<Arc<dyn Observer>>,
}

#[derive(Default)]
struct Log {
    bytes: Vec<u8>,
    cut: bool,
}

impl Output {
    pub fn new(fifo: File, max_log_bytes: usize) -> io::Result<Self> {
        Ok(Self {
            fifo: pipe::Receiver::from_file(fifo)?,
            max_log_bytes,
            logs: Mutex::new(Logs {
                startup: Some(Log::default()),
                calls: Vec::new(),
                observer: None,
            }),
            closed: CancellationToken::new(),
        })
    }

    pub fn observe(&self, observer: Option<Arc<dyn Observer>>) {
        self.logs.lock().observer = observer;
    }

    /// Reads for as long as anything may write, so that the function never blocks on its output.
    pub async fn pump(&self) {
        while self.fifo.readable().await.is_ok() {
            match self.fifo.try_io(|| self.read_once(&mut self.logs.lock())) {
                Ok(1..) => tokio::task::coop::consume_budget().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
        self.closed.cancel();
    }

    pub fn begin_call(&self, id: &Arc<str>) {
        let mut logs = self.logs.lock();
        self.drain(&mut logs);
        let log = logs.startup.take().unwrap_or_default();
        logs.calls.push((id.clone(), log));
    }

    pub fn end_call(&self, id: &Arc<str>) -> Vec<u8> {
        let mut logs = self.logs.lock();
        self.drain(&mut logs);
        let index = logs
            .calls
            .iter()
            .position(|(call, _)| Arc::ptr_eq(call, id));
        index
            .map(|index| logs.calls.remove(index).1.bytes)
            .unwrap_or_default()
    }

    /// Everything written so far, in a container that has had no call.
    pub fn take_startup(&self) -> Vec<u8> {
        let mut logs = self.logs.lock();
        self.drain(&mut logs);
        logs.startup.take().unwrap_or_default().bytes
    }

    fn drain(&self, logs: &mut Logs) {
        for _ in 0..LARGEST_PIPE / CHUNK {
            if !matches!(self.read_once(logs), Ok(CHUNK)) {
                break;
            }
        }
    }

    fn read_once(&self, logs: &mut Logs) -> io::Result<usize> {
        let mut buffer = [0; CHUNK];
        // Straight from the kernel: tokio may not have heard yet that there is something to read.
        let count = nix::unistd::read(&self.fifo, &mut buffer)?;
        let bytes = &buffer[..count];
        let running = logs.calls.iter_mut().map(|(_, log)| log);
        for log in running.chain(&mut logs.startup) {
            log.append(bytes, self.max_log_bytes);
        }
        if let Some(observer) = logs.observer.as_ref().filter(|_| count > 0) {
            let only_call = logs.calls.first().filter(|_| logs.calls.len() == 1);
            observer.output(only_call.map(|(id, _)| &**id), bytes);
        }
        Ok(count)
    }
}

impl Log {
    fn append(&mut self, bytes: &[u8], limit: usize) {
        if self.cut {
            return;
        }
        let room = limit - self.bytes.len();
        self.bytes
            .extend_from_slice(&bytes[..bytes.len().min(room)]);
        if bytes.len() > room {
            self.cut = true;
            let marker =
                format!("\n-----max log size {limit} bytes exceeded, truncating log-----\n");
            self.bytes.extend_from_slice(marker.as_bytes());
        }
    }
}
