//! `cluster.from_control`: asks the control endpoint for a name, a group's settings and a token.

use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::endpoint::{AskError, route};
use super::pass::{Attempt, Pass};
use crate::changes::digest;
use crate::config::{self, Settings};
use crate::facts::credentials;
use crate::faults::{Code, Fault, Secret};
use crate::host::{Host, HostError, PRIVATE, kernel};
use crate::lifecycle::Outcome;
use crate::lifecycle::identity::Owner;
use crate::platform;
use crate::report::web::{Answer, Client, Destination};
use crate::state::grant::{self, BootstrapToken, Grant};
use crate::state::saved::Saved;

/// In a crowd, the endpoint's read of the proof has to wait its turn.
const TIMEOUT: Duration = Duration::from_secs(40);
const AFTER_REFUSAL: Duration = Duration::from_secs(3);
/// A join that is stuck may be cured by an edit of its group.
const REFRESH: Duration = Duration::from_secs(30);
/// The API server and the signer of cluster-info learn of a new token through caches.
const NEW_TOKEN_GRACE: Duration = Duration::from_secs(15);
/// Shares of a token's lifetime.
const RENEW_AT: f32 = 0.5;
const TOO_OLD_TO_START: f32 = 0.75;

async fn request(host: &Host, settings: &Settings, wants_token: bool) -> Result<Answer, Fault> {
    let (files, secret) = (&host.files, Secret::new(&kernel::random_hex::<32>()?));
    files.write(grant::PROOF, digest(secret.expose()), PRIVATE)?;
    let exchange = async {
        let destination = Destination::control(settings).ok_or(AskError::NotConfigured)?.without_token();
        let route = route(host, &platform::identity(files).to_string(), "join");
        let body = json!({"secret": secret.expose(), "wants_token": wants_token}).to_string();
        Ok(Client::new(host, &destination, TIMEOUT)?.send(Method::POST, &route, Some(&body)).await?)
    };
    let answer: Result<_, AskError> = exchange.await;
    files.remove(grant::PROOF)?;
    answer.map_err(|error| {
        Fault::new(Code::JoinRefused, "the control endpoint cannot be asked for a token")
            .evidence(error)
            .remedy(
                "Start the endpoint, or correct control.url and control.ca_file. The machine keeps asking.",
            )
    })
}

fn refusal(answer: &Answer) -> Fault {
    let summary = match answer.body["error"].as_str() {
        Some(reason) => format!("the control endpoint refuses the join: {reason}"),
        None => "control.url does not lead to a control endpoint".to_owned(),
    };
    Fault::new(Code::JoinRefused, summary).evidence(format!("it answered {}", answer.status))
}

/// Why a node would get no token once it had given up its credentials. That its Node is still Ready is no reason.
pub async fn obstacle_to_rejoin(host: &Host, settings: &Settings) -> Option<Fault> {
    match request(host, settings, false).await {
        Ok(answer) if answer.status.is_success() || answer.body["code"] == "node-ready" => None,
        Ok(answer) => Some(refusal(&answer)),
        Err(fault) => Some(fault),
    }
}

impl Pass<'_> {
    fn needs_grant(&self) -> bool {
        self.facts.settings.cluster.from_control.0 && !self.facts.lifecycle.has_registered()
    }

    /// Ends the pass if the settings have changed by it.
    pub async fn obtain_grant(&mut self) -> Attempt {
        let (context, files, now) = (self.context, &self.facts.files, kernel::uptime());
        if !self.needs_grant() || self.is_node_already().await? {
            return Ok(());
        }
        let known = Grant::load(files)?;
        let used =
            BootstrapToken::load(files).filter(|_| known.is_some()).map_or(1.0, |it| it.share_used(now));
        let (wants_token, is_usable) = (used >= RENEW_AT, used < 1.0);

        let last = context.events.endpoint.last_join_request.borrow().clone();
        let (asked, mut fault) = last.map_or((None, None), |(when, fault)| (Some(when), fault));
        let rest = if wants_token { AFTER_REFUSAL } else { REFRESH };
        if !context.applier.is_dry() && asked.is_none_or(|when| now >= when + rest) {
            let mut is_new = false;
            fault = match request(context.host(), &self.facts.settings, wants_token).await {
                Ok(answer) if answer.status.is_success() => {
                    self.accept(&answer.body, known, now).await.map(|it| is_new = it).err()
                }
                Ok(answer) if answer.status == StatusCode::TOO_MANY_REQUESTS && fault.is_some() => fault,
                Ok(answer) => Some(refusal(&answer)),
                Err(fault) => Some(fault),
            };
            context.events.endpoint.last_join_request.replace(Some((kernel::uptime(), fault.clone())));
            if fault.is_none() {
                return if is_new { self.try_again_at_once() } else { Ok(()) };
            }
        }
        match fault {
            _ if is_usable => Ok(()),
            Some(fault) => Err(fault.into()),
            None => {
                (self.facts.announce)(
                    "the control endpoint has yet to give the name, the settings and a token".to_owned(),
                );
                Err(Outcome::Pending)
            }
        }
    }

    /// Such a node is adopted, and needs nothing of the endpoint.
    async fn is_node_already(&self) -> Result<bool, Fault> {
        let facts = &self.facts;
        let Some(own) = credentials::read(&facts.files, &facts.layout.kubeconfig) else { return Ok(false) };
        Ok(!facts.lifecycle.has_started()
            && Saved::load_anothers(&facts.files)?.is_none()
            && matches!(own.owner(facts).await, Owner::ThisMachine { .. }))
    }

    /// Says whether the settings differ from those of `known`.
    async fn accept(&self, answer: &Value, known: Option<Grant>, asked: Duration) -> Result<bool, Fault> {
        let (context, files) = (self.context, &self.context.host().files);
        let [name, machine_token, token] = ["name", "machine_token", "token"].map(|key| answer[key].as_str());
        let [machine_token, token] = [machine_token, token].map(|it| it.map(Secret::new));
        let unusable = |cause: &dyn std::fmt::Display| {
            Fault::new(Code::JoinRefused, "the control endpoint's answer cannot be used")
                .evidence(cause)
                .remedy("Correct the group's settings, or upgrade joinagent in the template. The machine keeps asking.")
        };
        let (name, machine_token) =
            name.zip(machine_token).ok_or_else(|| unusable(&"it holds no name or token"))?;
        let mut config =
            json!({"cluster": {"distribution": answer["distribution"], "ca_hashes": answer["ca_hashes"]}});
        config::overlay(&mut config, &answer["config"]);
        let grant = Grant { machine: platform::identity(files), name: name.to_owned(), config };
        // Settings that stop the config stage would also stop the next request.
        let merged =
            config::merge(&grant.around(context.events.layers.own(files)?)).map_err(|it| unusable(&it))?;
        if !merged.settings.names_a_cluster() {
            return Err(unusable(&"neither the group nor this machine sets cluster.server"));
        }

        let lifetime = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or_default().max(1));
        let token =
            token.map(|it| BootstrapToken { token: it.expose().to_owned(), granted: asked, lifetime });
        let _uninterrupted = context.applier.hold_off_interruptions();
        let own_token = machine_token.expose().to_owned();
        context
            .applier
            .on_disk(move |files| crate::state::write(files, grant::MACHINE_TOKEN, &own_token))
            .await?;
        context.applier.save(grant::PATH, &grant).await?;
        if let Some(token) = token {
            context.applier.save(grant::BOOTSTRAP_TOKEN, &token).await?;
        }
        super::watchers::refresh_fingerprint(files, &context.events);
        Ok(known != Some(grant))
    }

    /// A download or a hook may have used up its time.
    pub fn has_old_token(&self) -> bool {
        let used = BootstrapToken::load(&self.facts.files).map(|it| it.share_used(kernel::uptime()));
        // Once this pass has been refused a new one, the old one is all there is.
        let was_refused =
            matches!(*self.context.events.endpoint.last_join_request.borrow(), Some((_, Some(_))));
        self.needs_grant() && !was_refused && !self.context.applier.is_dry() && used >= Some(TOO_OLD_TO_START)
    }

    /// A token that the cluster rejects is nobody's to correct. The next pass asks for another.
    pub fn drop_rejected_token(&self, faults: &mut [Fault]) -> Result<(), HostError> {
        for fault in faults.iter_mut().filter(|it| it.code == Code::TokenRejected && self.needs_grant()) {
            let advice = "The machine asks the control endpoint for another. If this lasts, see that cluster.server is the endpoint's own cluster.";
            *fault = fault.clone().remedy(advice).retryable(true);
            let is_stale = |it: BootstrapToken| kernel::uptime() > it.granted + NEW_TOKEN_GRACE;
            if !self.context.applier.is_dry() && BootstrapToken::load(&self.facts.files).is_some_and(is_stale)
            {
                self.context.host().files.remove(grant::BOOTSTRAP_TOKEN)?;
            }
        }
        Ok(())
    }
}
