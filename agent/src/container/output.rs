//! A container's stdout and stderr, and the logs that they end up in.
//!
//! Both are one FIFO. Whatever a function wrote before its reply is in the FIFO by the time the
//! reply arrives, so emptying it as each call begins and ends puts every line in the right log.

use std::{fs::File, io, mem::MaybeUninit, path::Path, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::{io::ReadBuf, net::unix::pipe};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{control::create_fifo, logs::Logs};
use crate::{FunctionSpec, Log, Observer, read::read_into};

/// The most that a pipe can hold. It bounds a drain against a writer that never stops.
const LARGEST_PIPE: usize = 1 << 20;
const CHUNK: usize = 8192;

pub struct Output {
    fifo: pipe::Receiver,
    readers: Mutex<Readers>,
    /// Every writer has gone, which nearly always means that the process has died.
    pub closed: CancellationToken,
}

struct Readers {
    logs: Logs,
    observer: Option<Arc<dyn Observer>>,
    returns_break_lines: bool,
}

impl Output {
    /// Makes the FIFO, and a task that reads it.
    pub fn create(
        path: &Path,
        max_log_bytes: usize,
    ) -> io::Result<(Arc<Self>, AbortOnDropHandle<()>)> {
        let output = Arc::new(Self::new(create_fifo(path, 0o622, false)?, max_log_bytes)?);
        let pumped = output.clone();
        let pump = tokio::spawn(async move {
            // The pump may be stopped before it has seen the end, and a call may be waiting for it.
            let _closed = pumped.closed.clone().drop_guard();
            pumped.pump().await
        });
        Ok((output, AbortOnDropHandle::new(pump)))
    }

    fn new(fifo: File, max_log_bytes: usize) -> io::Result<Self> {
        Ok(Self {
            fifo: pipe::Receiver::from_file(fifo)?,
            readers: Mutex::new(Readers {
                logs: Logs::new(max_log_bytes),
                observer: None,
                returns_break_lines: false,
            }),
            closed: CancellationToken::new(),
        })
    }

    pub fn belong_to(&self, function: &FunctionSpec) {
        let mut readers = self.readers.lock();
        readers.observer = function.observer.clone();
        readers.returns_break_lines = function.protocol.breaks_lines_with_returns();
    }

    /// Reads for as long as anything may write, so that the function never blocks on its output.
    pub async fn pump(&self) {
        while self.fifo.readable().await.is_ok() {
            match self
                .fifo
                .try_io(|| self.read_once(&mut self.readers.lock()))
            {
                Ok(1..) => tokio::task::coop::consume_budget().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
        self.closed.cancel();
    }

    pub fn begin_call(&self, id: &Arc<str>) {
        self.drained().logs.begin_call(id);
    }

    pub fn note_stream(&self, id: &str) {
        self.drained().logs.note_stream(id);
    }

    /// Reads what has been written so far.
    pub fn drain(&self) {
        drop(self.drained());
    }

    pub fn log_so_far(&self, id: &str, offset: usize) -> Vec<u8> {
        self.drained().logs.so_far(id, offset)
    }

    pub fn end_call(&self, id: &Arc<str>) -> Log {
        self.drained().logs.end_call(id)
    }

    /// Everything written so far, in a container that has had no call.
    pub fn take_startup(&self) -> Vec<u8> {
        self.drained().logs.take_startup()
    }

    fn drained(&self) -> MutexGuard<'_, Readers> {
        let mut readers = self.readers.lock();
        for _ in 0..LARGEST_PIPE / CHUNK {
            if !matches!(self.read_once(&mut readers), Ok(CHUNK)) {
                break;
            }
        }
        readers
    }

    fn read_once(&self, readers: &mut Readers) -> io::Result<usize> {
        let mut room = [MaybeUninit::uninit(); CHUNK];
        let mut buffer = ReadBuf::uninit(&mut room);
        // Straight from the kernel: tokio may not have heard yet that there is something to read.
        let count = read_into(&self.fifo, &mut buffer)?;
        let bytes = buffer.filled_mut();
        if readers.returns_break_lines {
            for at in 0..bytes.len() {
                if bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n') {
                    bytes[at] = b'\n';
                }
            }
        }
        let Readers { logs, observer, .. } = readers;
        logs.append(bytes);
        if let Some(observer) = observer.as_ref().filter(|_| count > 0) {
            observer.output(logs.only_call(), bytes);
            if logs.is_outside_calls() {
                observer.output_outside_calls(bytes);
            }
        }
        Ok(count)
    }
}
