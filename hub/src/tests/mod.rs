//! The hub client against small hubs and proxies on the loopback address.

mod cache;
mod downloads;
mod mirrors;
mod mock;
mod proxies;
mod settings;
