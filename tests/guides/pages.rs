//! The guides' pages and example files, taken apart.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Config,
    CloudConfig,
    Groups,
    HelmValues,
    Hcl,
    Script,
}

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/guides")
}

pub fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().to_owned()
}

fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Every page, the README too.
pub fn manual() -> Vec<PathBuf> {
    let docs = folder().join("..");
    let below = list(&docs).into_iter().flat_map(|it| if it.is_dir() { list(&it) } else { vec![it] });
    below.filter(|it| name(it).ends_with(".md")).chain([docs.join("../README.md")]).collect()
}

/// A folder with no page counts too, and so fails the tests.
pub fn guides() -> BTreeSet<PathBuf> {
    let pages = list(&folder()).into_iter().map(|path| path.with_extension("md"));
    pages.filter(|page| name(page) != "README.md").collect()
}

pub fn examples(guide: &Path) -> Vec<(PathBuf, Kind)> {
    let kind = |file: &Path| match file.extension().and_then(|it| it.to_str()) {
        _ if read(file).starts_with("#cloud-config\n") => Kind::CloudConfig,
        _ if name(file) == "values.yaml" => Kind::HelmValues,
        _ if name(file) == "groups.yaml" => Kind::Groups,
        Some("yaml") => Kind::Config,
        Some("tf" | "hcl") => Kind::Hcl,
        Some("sh") => Kind::Script,
        _ => panic!("nothing checks {file:?}"),
    };
    list(&guide.with_extension("")).into_iter().map(|file| (file.clone(), kind(&file))).collect()
}

/// Every second piece between the marks, from the first or from the second.
fn pieces(text: &str, mark: &str, inside: bool) -> Vec<String> {
    text.split(mark).skip(inside.into()).step_by(2).map(str::to_owned).collect()
}

fn prose(page: &Path) -> String {
    pieces(&read(page), "```", false).concat()
}

pub fn blocks(page: &Path, language: &str) -> Vec<String> {
    let body = |block: &String| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned());
    pieces(&read(page), "```", true).iter().filter_map(body).collect()
}

/// The code within sentences.
pub fn spans(page: &Path) -> Vec<String> {
    pieces(&prose(page), "`", true)
}

/// The relative ones.
pub fn links(page: &Path) -> Vec<String> {
    let prose = prose(page);
    let targets = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    targets.filter(|target| !target.contains("://")).map(str::to_owned).collect()
}

pub fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// The name that follows each `prefix`.
pub fn words_after(text: &str, prefix: &str) -> BTreeSet<String> {
    let word = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric() || "._-".contains(*c)).collect();
    text.split(prefix).skip(1).map(word).collect()
}
