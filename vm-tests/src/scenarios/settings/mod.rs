//! The machine follows its settings, and says what it changes.

mod corrected_settings;
mod dry_run;
mod join_again;
mod site_dns_outage;
mod upgrade;

use super::Scenario;

pub const ALL: &[Scenario] = &[
    Scenario { name: "corrected-settings", in_ci: true, run: corrected_settings::run },
    Scenario { name: "site-dns-outage", in_ci: false, run: site_dns_outage::run },
    Scenario { name: "dry-run", in_ci: false, run: dry_run::run },
    Scenario { name: "join-again", in_ci: false, run: join_again::run },
    Scenario { name: "upgrade", in_ci: false, run: upgrade::run },
];
