//! Why an operation below the HTTP edge failed, by cause. The edge chooses the status.

use std::borrow::Cow;

use agent::budget::OverBudget;

use crate::{model::Refusal, store::StoreError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is at fault.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The node lacks something for now. Nothing was done, and the same request may pass later.
    #[error("{0}")]
    Unavailable(Cow<'static, str>),
    /// A fault in the server itself.
    #[error("{0}")]
    Internal(String),
}

impl From<OverBudget> for Error {
    fn from(cause: OverBudget) -> Self {
        Self::Unavailable(cause.to_string().into())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Internal(error.to_string())
    }
}
