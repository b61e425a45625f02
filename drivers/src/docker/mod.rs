//! The driver for Docker, and for engines that speak its API.

mod config;

pub use config::DockerConfig;
