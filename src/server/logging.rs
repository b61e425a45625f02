//! Sets up the server's own log.

use std::{
    fs::OpenOptions,
    io::{self, IsTerminal, Write},
    os::unix::fs::OpenOptionsExt,
    sync::Arc,
};

use anyhow::Context;
use tracing::{Level, Metadata};
use tracing_subscriber::{
    filter::Targets,
    fmt::{self, MakeWriter, writer::BoxMakeWriter},
    prelude::*,
};

use crate::{
    settings::{LogDestination, LogFormat, Logging},
    syslog::{Severity, Sink},
};

pub fn init(settings: &Logging) -> anyhow::Result<()> {
    let colour = settings.log_dest == LogDestination::Stderr
        && io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none();
    let lines = fmt::layer()
        .with_writer(writer(settings)?)
        .with_target(false)
        .with_ansi(colour)
        // Reporting a failed write would panic if it is stderr that has been closed.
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
        .with_target("fnserver", settings.log_level);
    let subscriber = tracing_subscriber::registry().with(lines).with(filter);
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}

fn writer(settings: &Logging) -> anyhow::Result<BoxMakeWriter> {
    Ok(match &settings.log_dest {
        LogDestination::Stderr => BoxMakeWriter::new(io::stderr),
        LogDestination::File(path) => {
            let mut options = OpenOptions::new();
            let file = options.create(true).append(true).mode(0o600).open(path);
            BoxMakeWriter::new(
                file.with_context(|| format!("FN_LOG_DEST: cannot open {}", path.display()))?,
            )
        }
        LogDestination::Syslog(endpoint) => BoxMakeWriter::new(Syslog {
            sink: Sink::shared(endpoint),
            tag: settings.log_prefix.replace(char::is_whitespace, "_"),
        }),
    })
}

struct Syslog {
    sink: Arc<Sink>,
    tag: String,
}

struct SyslogEvent<'a>(&'a Syslog, Severity);

impl<'a> MakeWriter<'a> for Syslog {
    type Writer = SyslogEvent<'a>;

    fn make_writer(&'a self) -> SyslogEvent<'a> {
        SyslogEvent(self, Severity::Info)
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> SyslogEvent<'a> {
        let severity = match *event.level() {
            Level::ERROR => Severity::Error,
            Level::WARN => Severity::Warning,
            Level::INFO => Severity::Info,
            _ => Severity::Debug,
        };
        SyslogEvent(self, severity)
    }
}

impl Write for SyslogEvent<'_> {
    /// The formatter writes each event whole.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let Self(syslog, severity) = self;
        for line in event.trim_ascii_end().split(|&byte| byte == b'\n') {
            syslog.sink.send(*severity, &syslog.tag, None, line);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
