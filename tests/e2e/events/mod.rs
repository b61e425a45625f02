//! Async calls, timers and messages.

mod async_calls;
mod async_limits;
mod fixtures;
mod messages;
mod proxies;
mod timers;
