//! NetworkManager's nm-cloud-setup is off: its routing rules take pod traffic astray.

use async_trait::async_trait;

use crate::checks::{Check, Finding, Mode, Observation, Trouble};
use crate::cluster::{Job, Phase};
use crate::faults::{Code, Fault};
use crate::host::HostError;
use crate::host::systemd::Verb;

const UNITS: [&str; 2] = ["nm-cloud-setup.timer", "nm-cloud-setup.service"];

pub struct CloudSetup;

async fn enabled_units(job: &Job) -> Result<Vec<&'static str>, HostError> {
    let mut enabled = Vec::new();
    for name in UNITS {
        enabled.extend(job.host.systemd.unit(name).await?.is_enabled().then_some(name));
    }
    Ok(enabled)
}

#[async_trait(?Send)]
impl Check for CloudSetup {
    async fn observe(&self, job: &Job, _: Mode) -> Observation {
        if job.is_kubeadm() {
            return Err(Trouble::Skipped("it concerns k3s and RKE2"));
        }
        let enabled = enabled_units(job).await?;
        // Only older units refuse to start because of it.
        let fault =
            Fault::new(Code::NmCloudSetupEnabled, "nm-cloud-setup is enabled").evidence_lines(&enabled);
        Ok((!enabled.is_empty())
            .then(|| Finding::warning(fault).repairable_if(job.phase != Phase::Joined))
            .into_iter()
            .collect())
    }

    async fn repair(&self, job: &Job, _: &Fault) -> Result<String, Fault> {
        for name in enabled_units(job).await? {
            // In this order, because an enabled unit is what shows that work is left.
            job.host.systemd.ask(Verb::Stop, name).await?;
            job.host.systemd.ask(Verb::Disable, name).await?;
        }
        job.host.systemd.reload().await?;
        Ok("disabled nm-cloud-setup; routing rules that it has made last until a reboot".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    #[tokio::test]
    async fn the_service_and_its_timer_are_disabled() {
        let scratch = Scratch::new();
        UNITS.iter().for_each(|name| scratch.unit(name, "active", "enabled"));
        assert_repairs(
            "nm-cloud-setup",
            Code::NmCloudSetupEnabled,
            &scratch,
            &mut Job::sample(&scratch, Distribution::Rke2, ""),
        )
        .await;
        assert!(scratch.fake.units.borrow().values().all(|unit| unit.is_stopped() && !unit.is_enabled()));
        assert_eq!(scratch.requests()[..2], ["Stop nm-cloud-setup.timer", "Disable nm-cloud-setup.timer"]);
    }
}
