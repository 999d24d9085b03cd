//! What ties a disk to one node, under any distribution.

use crate::config::{Distribution, Settings};
use crate::distro::{self, Layout, PASSWORD_DIR, PASSWORD_FILE};
use crate::host::Files;

pub fn layouts(files: &Files, settings: &Settings) -> [(Distribution, Layout); 3] {
    Distribution::ALL.map(|distribution| (distribution, distro::of(distribution).layout(files, settings)))
}

/// The files with which a clone could pass for this node.
pub fn credentials(files: &Files, settings: &Settings) -> Vec<String> {
    let of_distribution = |(_, layout): (_, Layout)| layout.join_files.into_iter().chain(layout.node_files);
    let shared = [PASSWORD_FILE.to_owned(), format!("{PASSWORD_DIR}/id")];
    let is_there = |path: &String| match files.entry(path).symlink_metadata() {
        Ok(metadata) => !metadata.is_dir() || !files.list(path).is_empty(),
        Err(_) => false,
    };
    layouts(files, settings).into_iter().flat_map(of_distribution).chain(shared).filter(is_there).collect()
}
