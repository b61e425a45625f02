//! Async calls, timers and messages.

mod async_calls;
mod async_limits;
mod failures;
pub mod fixtures;
mod messages;
mod notices;
mod proxies;
mod timers;
mod watches;
