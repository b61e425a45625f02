use std::time::Duration;

pub type Result<T> = std::result::Result<T, DriverError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DriverError {
    #[error("Docker cannot be reached: {0}")]
    Unreachable(String),
    #[error("Docker did not finish the {operation} within {limit:?}")]
    TimedOut {
        operation: &'static str,
        limit: Duration,
    },
    /// The engine, or a registry through it, said no.
    #[error("{message}")]
    Refused { status: u16, message: String },
    #[error("image '{0}' is not on this machine")]
    NoSuchImage(String),
}
