//! The kernel and the machine suit a kubelet.

pub mod cgroups;
pub mod cloud_setup;
pub mod container;
pub mod cpu;
pub mod disk;
pub mod execution;
pub mod first_boot;
pub mod inotify;
pub mod modules;
pub mod ports;
pub mod swap;
pub mod sysctls;
