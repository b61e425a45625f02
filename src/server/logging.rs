//! Sets up the server's own log. Whoever logs only queues a line, so a destination that is not read
//! holds up nothing.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    fs::{self, File},
    io::{self, ErrorKind, IsTerminal, Write},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, OpenOptionsExt},
    },
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Context;
use tracing::{Level, Metadata};
use tracing_subscriber::{
    filter::Targets,
    fmt::{self, MakeWriter},
    prelude::*,
};

use crate::{
    settings::{LogDestination, LogFormat, Logging},
    syslog::{LineQueue, Origin, Severity, Sink, split_lines},
};

/// Before writing again to a full pipe that was handed over in non-blocking mode.
const FULL_PIPE_PAUSE: Duration = Duration::from_millis(20);

pub fn init(settings: &Logging) -> anyhow::Result<()> {
    let colour = settings.log_dest == LogDestination::Stderr
        && io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none();
    let lines = fmt::layer()
        .with_writer(LogWriter::open(settings)?)
        .with_target(false)
        .with_ansi(colour)
        // They would go straight to stderr.
        .log_internal_errors(false);
    let lines = match settings.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    // Libraries log whole requests at debug level, credentials included.
    let filter = Targets::new()
        .with_default(settings.log_level.min(Level::WARN))
        // The store tells of an outage once, and this would for each connection.
        .with_target("deadpool", Level::ERROR.min(settings.log_level))
        .with_target("fnserver", settings.log_level);
    let subscriber = tracing_subscriber::registry().with(lines).with(filter);
    tracing::subscriber::set_global_default(subscriber)?;
    log_panics();
    Ok(())
}

/// The standard hook writes to stderr, and waits for it.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Some(Backtrace::capture());
        let backtrace = backtrace.filter(|trace| trace.status() == BacktraceStatus::Captured);
        let backtrace = backtrace.map(tracing::field::display);
        tracing::error!(thread = thread::current().name(), backtrace, "{panic}");
    }));
}

/// For an error that must be seen there, wherever the log goes.
pub fn print_to_stderr(line: &str) {
    if let Ok(queue) = write_to_stderr() {
        queue.push(Severity::Error, line.as_bytes());
    }
}

enum LogWriter {
    File(LineQueue),
    Syslog(Arc<Sink>, Origin),
}

impl LogWriter {
    fn open(settings: &Logging) -> anyhow::Result<Self> {
        Ok(match &settings.log_dest {
            LogDestination::Stderr => Self::File(write_to_stderr()?),
            LogDestination::File(path) => {
                let failure = || format!("FN_LOG_DEST: cannot open {}", path.display());
                let file = open_log(path).with_context(failure)?;
                Self::File(write_in_thread(file, path.display().to_string())?)
            }
            LogDestination::Syslog(endpoint) => {
                Self::Syslog(Sink::shared(endpoint), Origin::server(&settings.log_prefix))
            }
        })
    }
}

fn open_log(path: &Path) -> io::Result<File> {
    // Opening a FIFO for writing alone would wait for its reader.
    let is_fifo = fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo());
    let mut options = File::options();
    let options = options.read(is_fifo).append(true).create(true).mode(0o600);
    options.open(path)
}

fn write_to_stderr() -> io::Result<LineQueue> {
    // A copy, so that a write that blocks does not hold the standard library's lock.
    let stderr = io::stderr().as_fd().try_clone_to_owned()?;
    write_in_thread(stderr.into(), "stderr".to_owned())
}

fn write_in_thread(mut file: File, name: String) -> io::Result<LineQueue> {
    let (queue, mut receiver) = LineQueue::new();
    thread::Builder::new().name("log".into()).spawn(move || {
        while let Some(line) = receiver.lines.blocking_recv() {
            match write_whole(&mut file, &line.bytes) {
                Ok(()) => receiver.report_drops(&name),
                Err(_) => receiver.note_dropped(),
            }
        }
    })?;
    Ok(queue)
}

fn write_whole(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(FULL_PIPE_PAUSE),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

struct EventWriter<'a>(&'a LogWriter, Severity);

impl<'a> MakeWriter<'a> for LogWriter {
    type Writer = EventWriter<'a>;

    fn make_writer(&'a self) -> EventWriter<'a> {
        EventWriter(self, Severity::Info)
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> EventWriter<'a> {
        let severity = match *event.level() {
            Level::ERROR => Severity::Error,
            Level::WARN => Severity::Warning,
            Level::INFO => Severity::Info,
            _ => Severity::Debug,
        };
        EventWriter(self, severity)
    }
}

impl Write for EventWriter<'_> {
    /// The formatter writes each event whole, with its newline.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        match self.0 {
            LogWriter::File(queue) => queue.push(self.1, event),
            LogWriter::Syslog(sink, origin) => split_lines(&mut Vec::new(), event, |line| {
                sink.send(origin, self.1, None, line);
            }),
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
