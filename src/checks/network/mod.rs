//! Address, route and resolvers.

pub mod addresses;
pub mod path_mtu;
mod resolver_fallback;
#[cfg(test)]
mod resolver_tests;
pub mod resolvers;
pub mod route;
pub mod vpn;
