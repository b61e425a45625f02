//! The driver against real Docker, and against a scripted engine for faults. The fake driver and
//! Kubernetes' are here too, since they have to pass the same conformance suite.
#![allow(clippy::unwrap_used)]

#[cfg(feature = "kubernetes")]
mod cluster;
mod conformance;
mod containers;
mod engines;
mod faults;
mod holds;
mod images;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod pulls;
mod registry;
mod scripted;
mod support;
