use std::path::PathBuf;

use clap::ValueEnum;
use serde_json::json;

use super::{Exit, Output};
use crate::faults::printable;
use crate::host::Host;
use crate::template::TemplateError;
use crate::template::hazards::{self, Hazard, Kind};
use crate::template::seal::{self, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only list what would hurt clones; exit 1 if anything would
    #[arg(long, conflicts_with_all = ["undo", "force"])]
    check: bool,
    /// Make the sealed template an ordinary machine again
    #[arg(long, conflicts_with = "force")]
    undo: bool,
    /// Also seal a joined node, or a clone of a sealed image
    #[arg(long)]
    force: bool,
    /// Leave this kind of finding out of the list
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    ignore: Vec<Kind>,
    #[command(flatten)]
    image: Image,
}

#[derive(clap::Args)]
pub struct Image {
    /// Work on the image that is mounted here, not on this machine
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

impl Image {
    pub fn or(&self, host: &Host) -> Host {
        let absolute = |root: &PathBuf| root.canonicalize().unwrap_or_else(|_| root.clone());
        self.root.as_ref().map_or_else(|| host.clone(), |root| Host::at(absolute(root)))
    }
}

pub fn refuse(error: &TemplateError, out: Output) -> Exit {
    let is_wrong_call =
        matches!(error, TemplateError::NotRoot | TemplateError::NoSystem | TemplateError::OddPath(_));
    out.error(if is_wrong_call { Exit::WrongCall } else { Exit::Failed }, error)
}

pub async fn run(arguments: &Arguments, host: &Host, out: Output) -> Exit {
    perform(arguments, &arguments.image.or(host), out).await.unwrap_or_else(|error| refuse(&error, out))
}

async fn perform(arguments: &Arguments, host: &Host, out: Output) -> Result<Exit, TemplateError> {
    let hazards = || -> Result<Vec<Hazard>, TemplateError> {
        Ok(hazards::find(&host.files)?
            .into_iter()
            .filter(|it| !arguments.ignore.contains(&it.kind))
            .collect())
    };
    if arguments.check {
        let hazards = hazards()?;
        let verdict = if hazards.is_empty() {
            "nothing was found that would hurt clones"
        } else {
            "clones of this disk would be hurt"
        };
        show(&[], &hazards, verdict, out);
        return Ok(if hazards.is_empty() { Exit::Success } else { Exit::Failed });
    }
    let outcome =
        if arguments.undo { seal::undo(host).await? } else { seal::seal(host, arguments.force).await? };
    match outcome {
        Outcome::Changed(done) if arguments.undo => show(&done, &[], "this is no longer a template", out),
        Outcome::Changed(done) => show(&done, &hazards()?, "sealed: power it off, and clone it", out),
        Outcome::IsNotSealed => show(&[], &[], "this is not sealed; nothing was done", out),
        Outcome::IsClone => {
            show(
                &[],
                &[],
                "this is a clone of a sealed image; nothing was done. To make it a template: joinagent seal --force",
                out,
            );
        }
    }
    Ok(Exit::Success)
}

pub fn show(done: &[String], hazards: &[Hazard], verdict: &str, out: Output) {
    let done: Vec<String> = done.iter().map(|line| printable(line, 500)).collect();
    let safe = |it: &Hazard| Hazard {
        kind: it.kind,
        summary: printable(&it.summary, 800),
        remedy: printable(&it.remedy, 500),
    };
    let hazards: Vec<Hazard> = hazards.iter().map(safe).collect();
    if out.is_json {
        return out.json(&json!({"message": verdict, "done": done, "hazards": hazards}));
    }
    done.iter().for_each(|line| out.print(&format!("{line}\n")));
    for Hazard { kind, summary, remedy } in hazards {
        let name = kind.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default();
        out.print(&format!("{name}: {summary}\n  remedy: {remedy}\n"));
    }
    out.print(&format!("{verdict}\n"));
}
