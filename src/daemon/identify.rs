//! The `identity` stage: which name the node takes.

use super::agent::{Agent, Attempt};
use super::saved::Progress;
use super::socket;
use crate::bootstrap::naming;
use crate::cluster::{Job, credentials};
use crate::config::OnNameConflict;
use crate::faults::{Code, Fault, Secret, Stage};
use crate::host::{HostError, kernel};
use crate::platform;

impl Agent {
    pub async fn identify(&mut self, job: &mut Job) -> Attempt {
        if self.host.files.exists(socket::AGAIN) {
            self.leave(job).await?;
        }
        let mut warnings = Vec::new();
        self.name_job(job);
        if self.saved.progress == Progress::Joining && credentials::is_registered(job).await {
            self.registered(job).await?;
        }
        if !self.saved.has_joined() {
            // Before any file is judged: whose they are depends on the name that this machine is to have.
            let looked_up = self.inbox.endpoint.name(job, &self.saved.machine.to_string()).await?;
            let candidates: Vec<_> = looked_up.into_iter().chain(platform::names(&self.host.files)).collect();
            let wanted = naming::choose(&job.settings, &candidates, &kernel::host_name(&self.host.files));
            if self.saved.progress == Progress::NotStarted {
                self.clear_the_way(job, wanted.as_ref().ok().map(|it| it.name.as_str())).await?;
            }
            if !self.saved.has_joined() {
                self.settle_name(job, wanted?.name).await?;
            }
        }
        self.name_job(job);
        if let Some(suffix) = &self.saved.suffix {
            let (code, cause) = if job.agent_switch("with-node-id") {
                (Code::HostnameDrift, "with-node-id")
            } else {
                (Code::NodeNameTaken, "on_name_conflict: rename")
            };
            let summary = format!(
                "the Node's name, {}, differs from the VM's: {cause} added `{suffix}`",
                job.node_name
            );
            warnings.push(Fault::new(code, summary).remedy(format!(
                "If an autoscaler waits for a Node named {}, do without {cause}.",
                job.host_name
            )));
        }
        if let Some(wanted) =
            job.settings.node.name.as_ref().filter(|it| self.saved.is_adopted && it.0 != job.node_name)
        {
            let summary =
                format!("node.name is {wanted}, but this machine had already joined as {}", job.node_name);
            warnings.push(Fault::new(Code::ConfigChanged, summary));
        }
        self.check(Stage::Identity, job, warnings).await
    }

    /// Gives the job what has been saved.
    pub fn name_job(&self, job: &mut Job) {
        job.host_name = self.saved.name.clone().unwrap_or_default();
        job.node_name = self.saved.node_name().unwrap_or_default();
        job.password = self.saved.node_password.as_deref().map(Secret::new);
        if !job.node_name.is_empty() {
            self.board.name(&job.node_name);
        }
    }

    async fn settle_name(&mut self, job: &Job, name: String) -> Attempt {
        let needs_suffix = !job.is_kubeadm() && job.agent_switch("with-node-id");
        let may_have_suffix = needs_suffix || job.settings.node.on_name_conflict == OnNameConflict::Rename;
        let is_same =
            self.saved.name.as_ref() == Some(&name) && self.saved.distribution == Some(job.distribution);
        if !is_same || (self.saved.suffix.is_some() && !may_have_suffix) {
            if self.saved.progress == Progress::Joining {
                // The unfinished attempt's certificates would be for the old name.
                self.move_join_aside(job, "renamed").await?;
            }
            self.save(|saved| {
                (saved.name, saved.suffix) = (Some(name), None);
                (saved.distribution, saved.progress) = (Some(job.distribution), Progress::NotStarted);
            })?;
        }
        if self.saved.suffix.is_none() && needs_suffix {
            self.add_suffix()?;
        }
        Ok(())
    }

    pub fn add_suffix(&mut self) -> Result<(), HostError> {
        let suffix = kernel::random_hex::<4>()?;
        self.save(|saved| saved.suffix = Some(suffix))
    }
}
