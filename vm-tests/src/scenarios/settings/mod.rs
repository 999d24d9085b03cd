//! The machine follows its settings, and says what it changes.

mod corrected_settings;
mod dry_run;
mod join_again;
mod site_dns_outage;
mod upgrade;

use super::Scenario;

pub const ALL: &[Scenario] = &[
    Scenario::new("corrected-settings", corrected_settings::run),
    Scenario::new("site-dns-outage", site_dns_outage::run),
    Scenario::new("dry-run", dry_run::run),
    Scenario::new("join-again", join_again::run),
    Scenario::new("upgrade", upgrade::run),
];
