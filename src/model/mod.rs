//! What the server stores and shows, and the rules for it. No I/O.

mod call;
mod id;
mod time;

pub use call::{Call, CallKind, CallStatus, StartKind};
pub use id::Id;
pub use time::Time;
