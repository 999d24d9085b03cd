//! The agent in the forms in which users get it. Made here, because a scenario has neither cargo nor a network.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::agent::builder;
use super::repository;
use crate::process::{files_below, fresh_folder, run, run_visibly};
use crate::scenarios::profiles;
use crate::{Error, Result};

/// Each costs a build, so it is made only when its scenario is about to run.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Installers {
    debs: Option<[PathBuf; 2]>,
    by_cargo: Option<PathBuf>,
    first_release: Option<PathBuf>,
}

impl Installers {
    pub fn prepare(agent: &Path, chosen: &[&str]) -> Result<Self> {
        let mut with_debs = profiles::ALL.iter().map(|it| it.name).chain(["deb-template", "mirrors-guide"]);
        let needs_debs = with_debs.any(|name| chosen.contains(&name));
        let debs = || -> Result<_> { Ok([deb(agent, "1")?, deb(agent, "2")?]) };
        Ok(Self {
            debs: needs_debs.then(debs).transpose()?,
            by_cargo: chosen.contains(&"cargo-install").then(cargo_install).transpose()?,
            first_release: chosen.contains(&"upgrade").then(first_release).transpose()?,
        })
    }

    /// The agent under test as a `.deb`, and as that package's next revision.
    pub fn debs(&self) -> Result<&[PathBuf; 2]> {
        self.debs.as_ref().ok_or_else(|| Error::Setup("no .deb was made for this scenario".into()))
    }

    /// The agent that wrote format 1 of each saved file, and kept no ledger.
    pub fn first_release(&self) -> Result<&Path> {
        self.first_release
            .as_deref()
            .ok_or_else(|| Error::Setup("no earlier release was built for this scenario".into()))
    }

    /// What `cargo install` makes of the last commit.
    pub fn by_cargo(&self) -> Result<&Path> {
        self.by_cargo
            .as_deref()
            .ok_or_else(|| Error::Setup("cargo installed nothing for this scenario".into()))
    }
}

/// Built from the history, without optimisation.
fn first_release() -> Result<PathBuf> {
    const COMMIT: &str = "438f2dc";
    let build = |folder: &Path| {
        let script = "git archive $0 --prefix source/ | tar -xC \"$1\"; cd \"$1/source\"
            cargo rustc --locked --no-default-features --bin joinagent --target-dir \"$2\" -- -C target-feature=+crt-static
            cp \"$2/debug/joinagent\" ..; rm -r \"$1/source\"";
        let target = repository().join("target/lab-installers/first-release");
        run_visibly(builder("sh").args(["-ec", script, COMMIT]).arg(folder).arg(target))
    };
    Ok(super::cache::folder("first-release", COMMIT.as_bytes(), build)?.join("joinagent"))
}

fn empty_folder(name: &str) -> Result<PathBuf> {
    let folder = repository().join("target/lab-installers").join(name);
    fresh_folder(&folder).map(|()| folder)
}

fn deb(agent: &Path, revision: &str) -> Result<PathBuf> {
    let folder = empty_folder(&format!("deb-{revision}"))?;
    let mut build = builder(repository().join("packaging/build"));
    build.env("JOINAGENT_BIN", agent).args(["joinagent", "--format", "deb", "--revision", revision, "--out"]);
    run(build.arg(&folder))?;
    let found =
        files_below(&folder)?.into_iter().find(|file| file.extension().is_some_and(|kind| kind == "deb"));
    found.ok_or_else(|| Error::Setup(format!("{} has no .deb", folder.display())))
}

/// The command of `docs/how-to/install.md`, with the lab's libraries reused and no optimisation.
fn cargo_install() -> Result<PathBuf> {
    let root = empty_folder("cargo")?;
    let url = format!("file://{}", repository().display());
    let mut install = builder("cargo");
    install.args(["install", "--locked", "--no-default-features", "--git", &url, "joinagent"]);
    run_visibly(install.args(["--debug", "--target-dir", "target", "--root"]).arg(&root))?;
    Ok(root.join("bin/joinagent"))
}
