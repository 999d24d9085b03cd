use std::path::PathBuf;

use super::{Exit, Output};
use crate::config::{self, ConfigError, Settings};
use crate::host::Host;
use crate::platform::config_files::Layers;
use crate::state::saved::Saved;

#[derive(clap::Args)]
pub struct Source {
    /// Use this file alone, with no other layer
    #[arg(long = "config", value_name = "FILE", global = true)]
    file: Option<PathBuf>,
}

impl Source {
    fn is_given(&self) -> bool {
        self.file.is_some()
    }

    pub fn layers(&self) -> Layers {
        self.file.clone().map_or(Layers::All, Layers::Only)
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
    /// Validate the configuration
    Check,
    /// Print the effective settings, with secrets masked
    Show,
    /// Print the JSON Schema
    Schema,
}

/// The masked settings, with the port that a join on this machine would use.
pub fn shown(host: &Host, mut settings: Settings) -> serde_json::Value {
    let distribution = crate::distro::select(&host.files, &settings).ok();
    settings.cluster.fill_in_port(distribution);
    settings.shown()
}

pub fn run(arguments: &Arguments, host: &Host, out: Output) -> Exit {
    let source = &arguments.source;
    let result = match arguments.action {
        Action::Schema => {
            out.json(&config::schema());
            Ok(Exit::Success)
        }
        Action::Check => source.load(host).and_then(|settings| {
            // A joined node needs its token no longer.
            if source.is_given()
                || !matches!(Saved::load_own(&host.files), Ok(Some(saved)) if saved.lifecycle().has_registered())
            {
                settings.require_cluster()?;
            }
            let idle: String =
                settings.unsupported().map(|key| format!("; {key} has no effect in this version")).collect();
            Ok(out.verdict(Exit::Success, format!("the configuration is valid{idle}")))
        }),
        Action::Show => source.load(host).map(|settings| {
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
