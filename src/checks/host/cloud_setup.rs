//! NetworkManager's nm-cloud-setup is off: its routing rules take pod traffic astray.

use crate::checks::prelude::*;

const UNITS: [&str; 2] = ["nm-cloud-setup.timer", "nm-cloud-setup.service"];

async fn enabled_units(facts: &Facts) -> Result<Vec<&'static str>, HostError> {
    let mut enabled = Vec::new();
    for name in UNITS {
        enabled.extend(facts.unit(name).await?.is_enabled().then_some(name));
    }
    Ok(enabled)
}

pub async fn observe(facts: &Facts) -> Observation {
    if !facts.features.embeds_pod_network {
        return Err(Trouble::Skipped("it concerns k3s and RKE2"));
    }
    let enabled = enabled_units(facts).await?;
    // Only older units refuse to start because of it.
    let fault = Fault::new(Code::NmCloudSetupEnabled, "nm-cloud-setup is enabled")
        .evidence_lines(&enabled)
        .remedy("Disable it, and reboot to clear its rules")
        .command(format!("systemctl disable --now {}", enabled.join(" ")));
    // In this order, because an enabled unit is what shows that work is left.
    let changes = |unit: &&str| {
        [Change::Stop(unit.to_string()), Change::Disable { unit: unit.to_string(), reloads: true }]
    };
    let summary = "disabled nm-cloud-setup; routing rules that it has made last until a reboot";
    let finding = Finding::warning(fault).repaired_by(summary, enabled.iter().flat_map(changes).collect());
    Ok(Vec::from_iter((!enabled.is_empty()).then_some(finding)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    #[tokio::test]
    async fn the_service_and_its_timer_are_disabled() {
        let scratch = Scratch::new();
        UNITS.iter().for_each(|name| scratch.unit(name, "active", "enabled"));
        assert_repairs("nm-cloud-setup", Code::NmCloudSetupEnabled, &scratch, &mut scratch.facts(Rke2, ""))
            .await;
        assert!(scratch.fake.units.borrow().values().all(|unit| unit.is_stopped() && !unit.is_enabled()));
        assert_eq!(scratch.requests()[..2], ["Stop nm-cloud-setup.timer", "Disable nm-cloud-setup.timer"]);
    }
}
