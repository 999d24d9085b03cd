//! Logins for registries with tokens. Before 2.1, containerd asks for the token without the header of `hosts.toml`.

use super::registries::load;
use super::registry_files::{is_known, logins};
use crate::checks::prelude::*;
use crate::runtime::config::Part;
use crate::runtime::{in_force, uses_containerd};

/// Debian's versions are no semver: `1.6.20~ds1`.
async fn is_needed(facts: &Facts) -> Option<bool> {
    let has_login = facts.settings.registries.values().any(|it| it.username.is_some());
    if !has_login || !uses_containerd(facts) {
        return Some(false);
    }
    let output = facts.output_of("containerd", &["--version"]).await.ok()?;
    let mut numbers =
        output.split_whitespace().nth(2)?.trim_start_matches('v').split('.').map(str::parse::<u32>);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?) < (2, 1))
}

/// The guard does not restart containerd, so nothing is taken from under it.
pub async fn inputs(facts: &Facts) -> Option<Value> {
    let named = Vec::from_iter(
        facts.settings.registries.iter().filter(|(_, it)| it.username.is_some()).map(|(name, _)| &name.0),
    );
    Some(json!([is_needed(facts).await?, named])).filter(|_| !facts.lifecycle.is_guarded())
}

pub async fn observe(facts: &Facts) -> Observation {
    if !is_known(facts)
        || !is_needed(facts).await.ok_or(Trouble::Skipped("containerd does not tell its version"))?
    {
        return Ok(Vec::new());
    }
    let (config, logins, mut wanted) = (load(facts).await?, logins(facts)?, Vec::new());
    for (host, user, password) in &logins {
        for (key, value) in [("username", user.as_str()), ("password", password.expose())] {
            let keys = ["registry", "configs", host, "auth", key];
            let current = config.text(Part::Images, &keys);
            wanted.extend(
                (current != value && !(current.is_empty() && facts.lifecycle.is_guarded()))
                    .then_some((keys, value)),
            );
        }
    }
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let values = Vec::from_iter(wanted.iter().map(|(keys, value)| (&keys[..], (*value).into())));
    let edit = config.edited(Part::Images, &values, &[])?.private();
    let fault =
        fault!(Code::ImagePullFailed, "{} lacks the logins that registries with tokens need", edit.path)
            .retryable(false);
    let summary = format!("put the registries' logins in {}, which only root may now read", edit.path);
    Finding::warning(fault).set_up_by(summary, in_force(&facts.files, edit)).into()
}
