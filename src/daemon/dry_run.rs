//! The daemon's pass, with an applier that only lists.

use super::context::Context;
use super::request::accept_join;
use super::{grant, pass};
use crate::changes::{Applier, Listing};
use crate::facts::credentials;
use crate::faults::{Fault, Stage};
use crate::host::Host;
use crate::lifecycle::{Caller, Outcome};
use crate::platform::config_files::Layers;

pub struct Plan {
    pub changes: Vec<Listing>,
    /// What may or may not need a change, and why that is not known.
    pub undecided: Vec<(&'static str, String)>,
}

impl Context {
    pub fn plan(&self) -> Plan {
        Plan { changes: self.applier.planned(), undecided: self.undecided.take() }
    }
}

async fn context_for(host: &Host, layer: Option<String>, again: bool) -> Result<Context, Fault> {
    let context = Context::for_command(Applier::dry(host), Layers::All, Caller::Daemon);
    accept_join(&context.applier, layer, again).await.map(|()| context)
}

/// What `joinagent join` would change. `Err` is why it would be refused.
pub async fn join(host: &Host, layer: Option<String>, again: bool) -> Result<Plan, Fault> {
    let (context, mut pass) = (&context_for(host, layer, again).await?, None);
    // A Node that is not there cannot be waited for.
    for stage in Stage::ALL.into_iter().filter(|stage| *stage != Stage::Ready) {
        let reasons = match pass::run(context, &mut pass, stage).await {
            Outcome::Done | Outcome::Skipped => continue,
            Outcome::Failed(mut faults) if stage == Stage::Config => return Err(faults.remove(0)),
            Outcome::Failed(faults) | Outcome::Aborted(faults) => {
                faults.into_iter().map(|it| it.summary).collect()
            }
            Outcome::Idle | Outcome::Pending => Vec::from_iter(context.status.activity()),
        };
        let mut undecided = context.undecided.borrow_mut();
        for reason in reasons {
            if !undecided.iter().any(|(_, told)| *told == reason) {
                undecided.push((stage.name(), reason));
            }
        }
        // All else needs the settings and the name.
        if matches!(stage, Stage::Config | Stage::Identity | Stage::Join) {
            break;
        }
    }
    Ok(context.plan())
}

/// Why `join --again` would fail, asked while the node is still as it was.
pub async fn obstacle_to_rejoin(host: &Host, layer: Option<String>) -> Option<Fault> {
    // The daemon tells of a request that it refuses, and of settings that it cannot use.
    let context = context_for(host, layer, true).await.ok()?;
    let pass = context.configure().await.ok()?;
    let has_node = pass.saved.lifecycle().has_registered() || !credentials::obstacles(&pass.facts).is_empty();
    match (has_node, pass.facts.settings.cluster.from_control.0) {
        (false, _) => None,
        (true, false) => pass.facts.server().await.err(),
        (true, true) => grant::obstacle_to_rejoin(host, &pass.facts.settings).await,
    }
}
