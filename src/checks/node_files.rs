//! The distribution has the node's settings, and a token that its server takes.

use crate::checks::prelude::*;
use crate::distro::with_token_remedy;
use crate::lifecycle::Lifecycle;

/// k3s and RKE2 write registry logins to a public file below it, and close it only if they make it themselves.
pub async fn agent_directory(facts: &Facts) -> Observation {
    let has_login = facts.settings.registries.values().any(|it| it.username.is_some());
    // The kubelet's drop-in goes there before the agent first runs.
    if !facts.features.embeds_runtime || (!has_login && facts.own_kubelet_config() == json!({})) {
        return Ok(Vec::new());
    }
    let dir = format!("{}/agent", facts.layout.data_dir);
    Finding::required("registries", format!("kept other users out of {dir}"), vec![Change::PrivateDir(dir)])
        .into()
}

pub async fn configuration_inputs(facts: &Facts) -> Option<Value> {
    Some(json!(Vec::from_iter(facts.distro.config_files(facts).await.ok()?.iter().map(|it| &it.path))))
}

pub async fn configuration(facts: &Facts) -> Observation {
    let changes = outdated(facts, facts.distro.config_files(facts).await?);
    Finding::required("node", format!("gave {} the node's settings", facts.distribution), changes).into()
}

/// A worker needs no more than an agent's token.
pub async fn token_rights(facts: &Facts) -> Observation {
    let path = facts.distro.token_file().ok_or(Trouble::Skipped("it concerns k3s and RKE2"))?;
    let token = facts.secret_in(&path, Code::TokenMalformed).ok().or(facts.settings.cluster.token.clone());
    let fault = Fault::new(
        Code::TokenPrivileged,
        "the token is the server's own, so whoever takes this worker takes the cluster",
    );
    let warning = Finding::warning(with_token_remedy(fault, facts.distribution));
    Ok(Vec::from_iter(token.is_some_and(|it| it.expose().contains("::server:")).then_some(warning)))
}

/// A node is never left without one.
pub async fn token_inputs(facts: &Facts) -> Option<Value> {
    (!facts.lifecycle.has_registered()).then_some(Value::Null)
}

pub async fn token(facts: &Facts) -> Observation {
    let (cluster, unit, lifecycle) = (&facts.settings.cluster, &facts.layout.unit, facts.lifecycle);
    // The endpoint's token is dead once the Node exists. The agent needs its file all the same, and its CA pin.
    let is_spent = cluster.from_control.0 && lifecycle.has_registered();
    let is_ours =
        cluster.has_token() && !is_spent && lifecycle != Lifecycle::Unconfigured && !lifecycle.is_adopted();
    let path = facts
        .distro
        .token_file()
        .filter(|_| is_ours)
        .ok_or(Trouble::Skipped("the node keeps no token of joinagent's"))?;
    let placed = facts.secret_in(&path, Code::TokenMalformed).ok();
    // A token command may print a new token each time, which is no reason to restart the agent.
    if let Some(placed) = placed.as_ref().filter(|_| cluster.token_command.is_some())
        && !facts
            .distro
            .try_token(facts, placed)
            .await
            .is_err_and(|it| !it.retryable || it.code == Code::TokenRejected)
    {
        return Ok(Vec::new());
    }
    let token = match facts.token().await {
        Ok(token) if Some(&token) == placed.as_ref() => return Ok(Vec::new()),
        Err(_) if placed.is_some() && lifecycle.is_member() => {
            return Err(Trouble::Skipped("the token's source is gone"));
        }
        token => token?,
    };
    // The agent would not start again with a token that its server refuses.
    match facts.server().await.and_then(|told| told.token_fault.clone().map_or(Ok(()), Err)) {
        Err(fault) if lifecycle.is_member() => {
            return Finding::warning(fault.evidence("the token of the join stays in use")).into();
        }
        Err(_) => return Err(Trouble::Undecided("the server has not accepted the token")),
        Ok(_) => {}
    }
    let file = FileChange::new(path, token.expose(), PRIVATE).secret().read_by(Reader::Unit(unit.clone()));
    // An agent that is still starting knocks with the old one for ever. Its pods outlive a restart.
    let is_stuck = lifecycle.is_member() && facts.unit(unit).await?.active == "activating";
    let changes = [file.into()].into_iter().chain(is_stuck.then(|| Change::Restart(unit.clone()))).collect();
    Finding::required("cluster.token", format!("gave {} the token", facts.distribution), changes).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;
    use crate::lifecycle::Member;

    #[tokio::test]
    async fn a_member_gets_a_new_token_that_works_and_only_a_stuck_agent_is_restarted() {
        let path = "/etc/rancher/k3s/joinagent-token";
        for (active, is_accepted, token, restarts) in [
            ("activating", true, "the-new-token", 1),
            ("active", true, "the-new-token", 0),
            ("activating", false, "the-old-token", 0),
        ] {
            let scratch = Scratch::new();
            scratch.unit("k3s-agent.service", active, "enabled");
            let sample = |token| scratch.facts(K3s, &format!("cluster: {{token: {token}}}"));
            check("token", &sample("the-old-token").knowing(ServerFacts::default())).await;
            let mut facts = match is_accepted {
                true => sample("the-new-token").knowing(ServerFacts::default()),
                false => sample("the-new-token").failing(Fault::new(Code::TokenRejected, "")),
            };
            facts.lifecycle = Lifecycle::Member(Member { is_edited: true, ..Member::default() });
            check("token", &facts).await;
            assert_eq!((scratch.read(path).as_str(), scratch.requests().len()), (token, restarts));
            assert!(
                !format!("{:?}", scratch.tree("/var/lib")).contains(token)
                    && !scratch.host.files.exists("/var/lib/joinagent/backups")
            );
        }
    }

    #[tokio::test]
    async fn the_directory_in_which_k3s_keeps_registry_logins_is_private() {
        let (dir, config) =
            ("/var/lib/rancher/k3s/agent", "cluster: {server: a}\nnode: {kubelet: {maxPods: 42}}");
        for lifecycle in [
            Lifecycle::Joining { has_started: false },
            Lifecycle::Member(Member { is_booting: true, ..Member::default() }),
        ] {
            let scratch = Scratch::new();
            scratch.program("k3s", "echo k3s version v1.33.4+k3s1");
            lifecycle.is_member().then(|| scratch.host.files.create_dir(dir, 0o755).unwrap());
            let mut facts = scratch.facts(K3s, config);
            facts.lifecycle = lifecycle;
            for entry in crate::checks::ALL.iter().filter(|it| it.stage == crate::faults::Stage::Join) {
                check(entry.name, &facts).await;
            }
            assert_eq!(scratch.mode(dir), 0o700, "{lifecycle:?}");
        }
    }

    #[tokio::test]
    async fn the_servers_own_token_is_warned_of() {
        for (user, warnings) in [("server", 1), ("node", 0)] {
            let scratch = Scratch::new();
            let facts = scratch
                .facts(K3s, &format!("cluster: {{token: 'K10{}::{user}:a-password'}}", "ab".repeat(32)));
            assert_eq!(seen("token rights", &facts).await.1, vec![Code::TokenPrivileged; warnings]);
        }
    }
}
