use std::path::PathBuf;

use serde_json::json;

use super::{Exit, Output};
use crate::config::{self, ConfigError, Settings};
use crate::distro;
use crate::faults::printable;
use crate::host::Host;
use crate::platform::config_files::Layers;
use crate::state::saved::Saved;

const MOST_LINTS: usize = 50;

#[derive(clap::Args)]
pub struct Source {
    /// Use this file, or user-data, in place of the installed configuration; may be repeated, and later ones win
    #[arg(long = "config", value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Source {
    fn is_given(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn layers(&self) -> Layers {
        if self.is_given() { Layers::Only(self.files.clone()) } else { Layers::All }
    }

    fn load(&self, host: &Host) -> Result<Settings, ConfigError> {
        self.layers().merge(&host.files).map(|merged| merged.settings)
    }

    /// For commands that go on with invalid installed files, and report them. A named one is a wrong call.
    pub fn load_for_diagnosis(
        &self,
        host: &Host,
        out: Output,
    ) -> Result<Result<Settings, ConfigError>, Exit> {
        match self.load(host) {
            Err(error) if self.is_given() => Err(out.error(Exit::WrongCall, error)),
            settings => Ok(settings),
        }
    }

    /// A bad file on the command line is a wrong call; a bad installed one is a fault.
    fn exit_when_invalid(&self) -> Exit {
        if self.is_given() { Exit::WrongCall } else { Exit::Failed }
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run every check of the configuration that needs no machine
    Check {
        /// Accept layers that leave the cluster to others, such as a template's
        #[arg(long)]
        partial: bool,
        #[command(flatten)]
        source: Source,
    },
    /// Print the effective settings, with secrets masked
    Show(Source),
    /// Print the JSON Schema
    Schema(Source),
}

/// The masked settings, with the port that a join on this machine would use.
pub fn shown(host: &Host, mut settings: Settings) -> serde_json::Value {
    let distribution = distro::select(&host.files, &settings).ok();
    settings.cluster.fill_in_port(distribution);
    settings.shown()
}

fn check(source: &Source, is_partial: bool, host: &Host, out: Output) -> Result<Exit, ConfigError> {
    let layers = source.layers().read(&host.files)?;
    let settings = config::merge(&layers)?.settings;
    let joined = Saved::load_own(&host.files)
        .ok()
        .flatten()
        .filter(|it| it.lifecycle().has_registered() && !source.is_given());
    if !is_partial && joined.is_none() {
        let hint = if source.is_given() { "; --partial checks a layer without" } else { "" };
        settings.require_cluster().map_err(|it| ConfigError { cause: it.cause + hint, ..it })?;
    }
    let installed = || distro::select(&host.files, &settings).ok().filter(|_| !source.is_given());
    let distribution = joined
        .as_ref()
        .and_then(|it| it.distribution)
        .or_else(installed)
        .or_else(|| distro::sole_fit(&settings));
    let mut lints = distro::lint(&settings, distribution);
    lints.retain(|it| !((it.is_missing && is_partial) || (it.is_about_the_join && joined.is_some())));
    let [refusals, warnings] = [true, false].map(|is_refusal| {
        Vec::from_iter(
            lints
                .iter()
                .filter(|it| it.is_refusal == is_refusal)
                .take(MOST_LINTS)
                .map(|it| it.located(&layers).to_string()),
        )
    });
    let idle: String =
        settings.unsupported().map(|key| format!("; {key} has no effect in this version")).collect();
    let valid = format!("the configuration is valid{idle}");
    if out.is_json {
        let verdict = refusals.first().map_or_else(|| json!({"message": valid}), |it| json!({"error": it}));
        let mut document = json!({"errors": refusals, "warnings": warnings});
        config::overlay(&mut document, &verdict);
        out.json(&document);
    } else {
        warnings.iter().for_each(|it| out.aside(&format!("warning: {}", printable(it, 1000))));
        refusals.iter().for_each(|it| _ = out.error(Exit::Failed, it));
        refusals.is_empty().then(|| out.aside(&valid));
    }
    Ok(if refusals.is_empty() { Exit::Success } else { source.exit_when_invalid() })
}

pub fn run(arguments: &Arguments, host: &Host, out: Output) -> Exit {
    // A global argument would keep only those after the action.
    let (Action::Check { source: late, .. } | Action::Show(late) | Action::Schema(late)) = &arguments.action;
    let source = &Source { files: [&arguments.source.files[..], &late.files].concat() };
    let result = match arguments.action {
        Action::Schema(_) => {
            out.json(&config::schema());
            Ok(Exit::Success)
        }
        Action::Check { partial, .. } => check(source, partial, host, out),
        Action::Show(_) => source.load(host).map(|settings| {
            let shown = shown(host, settings);
            if out.is_json {
                out.json(&shown)
            } else {
                out.print(&serde_yaml::to_string(&shown).unwrap_or_default())
            }
            Exit::Success
        }),
    };
    result.unwrap_or_else(|error| out.error(source.exit_when_invalid(), error))
}
