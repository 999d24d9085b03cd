//! A request for a token. It may come from anybody, so nothing is told until the machine has proved itself.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultKeyedRateLimiter, Quota};
use ring::rand::SystemRandom;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use super::grants::seconds_from_now;
use super::groups::{Group, GroupsFile};
use super::{Membership, SystemUuid, decision};
use crate::changes::digest;
use crate::config::{Distribution, Server};
use crate::control::Refusal;
use crate::control::cluster::bootstrap_tokens::{self, BootstrapToken, token_text};
use crate::control::cluster::{Access, NodeName, holders};
use crate::control::inventory::{Guest, Poller, Vm, Vms};
use crate::control::refusal::deny_if;
use crate::kube::{Certificate, Client};

/// Many clones may be behind one address.
const PER_ADDRESS: Quota =
    Quota::per_second(NonZeroU32::new(20).unwrap()).allow_burst(NonZeroU32::new(400).unwrap());
/// With the address, so that a stranger cannot use up a machine's share.
const PER_MACHINE: Quota =
    Quota::per_minute(NonZeroU32::new(30).unwrap()).allow_burst(NonZeroU32::new(10).unwrap());
const MOST_CALLERS: usize = 65_536;
/// So many machines are at the cluster at once.
const LOCKS: usize = 16;
const LOCK_TIMEOUT: Duration = Duration::from_secs(15);
const SHORTEST_SECRET: usize = 32;

#[derive(Default, Deserialize)]
pub struct Request {
    #[serde(default)]
    secret: String,
    /// `false` from a machine whose token is still good, and that only asks whether its settings have changed.
    wants_token: Option<bool>,
}

pub struct Refused {
    /// What the caller is told.
    pub answer: Refusal,
    /// What the operator is told.
    pub reason: String,
    /// The VM that the caller says that it is.
    pub vm_name: Option<String>,
    pub is_proven: bool,
}

pub struct Joins {
    pub groups: GroupsFile,
    pub access: Access,
    lifetime: Duration,
    by_address: DefaultKeyedRateLimiter<IpAddr>,
    by_machine: DefaultKeyedRateLimiter<(IpAddr, Option<SystemUuid>)>,
    locks: [Mutex<()>; LOCKS],
    hasher: RandomState,
}

impl Joins {
    pub fn new(groups: GroupsFile, access: Access, lifetime: Duration) -> Joins {
        let (by_address, by_machine) =
            (DefaultKeyedRateLimiter::keyed(PER_ADDRESS), DefaultKeyedRateLimiter::keyed(PER_MACHINE));
        Joins {
            groups,
            access,
            lifetime,
            by_address,
            by_machine,
            locks: Default::default(),
            hasher: RandomState::new(),
        }
    }

    fn is_within_limits(&self, guest: &Guest) -> bool {
        self.by_machine.len() < MOST_CALLERS
            && self.by_address.check_key(&guest.address).is_ok()
            && self.by_machine.check_key(&(guest.address, guest.uuid().ok())).is_ok()
    }

    pub fn forget_old_callers(&self) {
        self.by_address.retain_recent();
        self.by_machine.retain_recent();
    }

    /// Keeps the deletion of a machine's old token from hitting its new one.
    pub async fn lock(&self, machine: SystemUuid) -> Result<MutexGuard<'_, ()>, Refusal> {
        let lock = self.locks[self.hasher.hash_one(machine) as usize % LOCKS].lock();
        tokio::time::timeout(LOCK_TIMEOUT, lock)
            .await
            .map_err(|_| Refusal::unavailable("too many machines ask at once"))
    }

    fn group_of<'a>(groups: &'a [Group], vm: &Vm) -> Result<&'a Group, Refusal> {
        groups.iter().find(|it| it.admits(vm)).ok_or_else(|| {
            let name = vm.name.iter().map(|it| format!("the name {it}"));
            let pool = vm.pool.iter().map(|it| format!("the pool {it}"));
            let tags = vm.tags.iter().map(|it| format!("the tag {it}"));
            let labels = vm.labels.iter().map(|(key, value)| format!("the label {key}={value}"));
            let has = Vec::from_iter(name.chain(pool).chain(tags).chain(labels)).join(", ");
            Refusal::Denied(format!("{vm} is in no group; the inventory shows only {has}"))
        })
    }
}

impl Membership {
    pub async fn join(&self, guest: &Guest, request: &Request) -> Result<Value, Refused> {
        let untold =
            |answer: Refusal| Refused { reason: answer.to_string(), answer, vm_name: None, is_proven: false };
        let Some((joins, poller)) = self.joins.as_ref().zip(self.poller.as_ref()) else {
            return Err(untold(Refusal::Denied(
                "this endpoint hands out no tokens; start it with --groups".to_owned(),
            )));
        };
        if !joins.is_within_limits(guest) {
            return Err(untold(Refusal::TooFrequent));
        }
        let outcome = async {
            let (vms, vm) = self.prove(joins, poller, guest, request).await?;
            let refused = |answer| Refused { vm_name: vm.name.clone(), is_proven: true, ..untold(answer) };
            self.grant(joins, &vms, &vm, guest, request.wants_token != Some(false)).await.map_err(refused)
        };
        let outcome: Result<Value, Refused> = outcome.await;
        self.activity.answered(guest, outcome.as_ref().err().map(|it| it.reason.as_str()));
        outcome
    }

    async fn prove(
        &self,
        joins: &Joins,
        poller: &Poller,
        guest: &Guest,
        request: &Request,
    ) -> Result<(Arc<Vms>, Vm), Refused> {
        let refused = |answer, reason: String, vm: Option<&Vm>| Refused {
            answer,
            reason,
            vm_name: vm.and_then(|it| it.name.clone()),
            is_proven: false,
        };
        let silent = || Refusal::unavailable("the inventory does not answer");
        let vms = poller.cached().await.map_err(|it| refused(silent(), it.to_string(), None))?;
        let claimed = poller
            .inventory
            .locate(&vms, guest)
            .map_err(|it| refused(Refusal::Unproven, it.to_string(), None))?;
        // Where the address is the proof, a VM that keeps asking in vain need not cost a request each time.
        if !poller.inventory.knows_uuids()
            && let Ok(vm) = poller.origin(&vms, guest)
            && let Err(outside) = Joins::group_of(&joins.groups.groups(), &vm)
        {
            return Err(Refused {
                is_proven: true,
                ..refused(outside.clone(), outside.to_string(), Some(&vm))
            });
        }
        let proof = async {
            deny_if!(request.secret.len() < SHORTEST_SECRET, "the request has no secret");
            let (vm, proof) = (poller.origin(&vms, guest)?, digest(&request.secret));
            let vm = poller.inventory.prove(&vm, guest, &proof).await?;
            let earlier =
                self.grants.update(guest.uuid()?, |it| std::mem::replace(&mut it.last_proof, proof.clone()));
            deny_if!(earlier == proof, "the request's secret has been used before");
            Ok(vm)
        };
        let proven = proof.await.map_err(|cause: Refusal| {
            // The endpoint may well lack the right to look into a VM that is in no group.
            let outside =
                Joins::group_of(&joins.groups.groups(), claimed).err().map(|it| format!("{it}. Also, "));
            let answer = if matches!(cause, Refusal::Unavailable(_)) { silent() } else { Refusal::Unproven };
            refused(
                answer,
                format!("{}{cause}", outside.unwrap_or_default()),
                Some(claimed).filter(|it| it.uuid == guest.uuid().ok()),
            )
        })?;
        Ok((Arc::clone(&vms), proven))
    }

    async fn grant(
        &self,
        joins: &Joins,
        vms: &Vms,
        vm: &Vm,
        guest: &Guest,
        wants_token: bool,
    ) -> Result<Value, Refusal> {
        let (groups, machine) = (joins.groups.groups(), guest.uuid()?);
        let (group, name) = (Joins::group_of(&groups, vm)?, NodeName::new(vm.require_name()?)?);
        let _lock = joins.lock(machine).await?;
        let (client, roots) = joins.access.open().map_err(Refusal::unavailable)?;
        self.judge_name(&client, &name, vms, vm, guest).await?;

        let distribution = match group.settings.cluster.distribution {
            Some(named) => named,
            None => bootstrap_tokens::distribution(&client).await?,
        };
        let (ca_hashes, prefix) = pin(&client, roots, group, distribution).await?;
        self.grants.update(machine, |it| {
            (it.name, it.roles, it.has_own_token) = (name.to_string(), group.roles.clone(), true);
            it.token_expires = wants_token.then(|| seconds_from_now(joins.lifetime)).or(it.token_expires);
        });
        self.grants.prune(vms);
        // First, so that a token is not forgotten if the endpoint is killed.
        self.grants.save().await?;

        let mut answer = json!({
            "name": name.as_str(), "config": group.config, "distribution": distribution, "ca_hashes": ca_hashes,
            "machine_token": self.grants.machine_token(machine),
        });
        if wants_token {
            let random = ring::rand::generate(&SystemRandom::new()).map_err(Refusal::unavailable)?.expose();
            let token = BootstrapToken {
                id: self.grants.bootstrap_token_id(machine),
                secret: token_text(random, 16),
            };
            bootstrap_tokens::create(&client, &token, name.as_str(), distribution, joins.lifetime).await?;
            tracing::info!("join granted to {vm} as {name}, with the token {}", token.id);
            answer["token"] = format!("{prefix}{}.{}", token.id, token.secret).into();
            answer["expires_in"] = joins.lifetime.as_secs().into();
        }
        Ok(answer)
    }

    async fn judge_name(
        &self,
        client: &Client,
        name: &NodeName,
        vms: &Vms,
        vm: &Vm,
        guest: &Guest,
    ) -> Result<(), Refusal> {
        let mut holder = holders::node(client, name).await?;
        let is_a_dead_strangers =
            holder.as_ref().is_some_and(|it| it.uuid != vm.uuid && it.not_ready_for.is_some());
        if is_a_dead_strangers && self.release.is_some() {
            holder = self.try_release(guest, None).await.map(|_| None)?;
        }
        decision::may_join(name, vm, holder.as_ref(), vms)?;

        // It may have joined before it was renamed, or under the short form of its name.
        let earlier = self.grants.get(guest.uuid()?).unwrap_or_default().name;
        let others = [earlier.as_str(), decision::forms(name.as_str())[1]].map(|it| NodeName::new(it).ok());
        for other in others.into_iter().flatten().filter(|it| it != name) {
            if holders::node(client, &other)
                .await?
                .is_some_and(|it| it.uuid == vm.uuid && it.not_ready_for.is_none())
            {
                return Err(Refusal::NodeReady(other.to_string()));
            }
        }
        Ok(())
    }
}

/// kubeadm's hashes, or the start of a k3s or RKE2 token.
async fn pin(
    client: &Client,
    roots: Vec<Certificate>,
    group: &Group,
    distribution: Distribution,
) -> Result<(Vec<String>, String), Refusal> {
    if distribution == Distribution::Kubeadm {
        return Ok((
            roots.iter().map(|it| format!("sha256:{}", it.public_key_sha256())).collect(),
            String::new(),
        ));
    }
    let api_server = || {
        let server = client.base().parse::<Server>().ok()?;
        Some(if distribution == Distribution::Rke2 {
            server.with_port(distribution.default_port())
        } else {
            server
        })
    };
    let named = group
        .settings
        .cluster
        .server
        .as_ref()
        .map(|it| it.with_port(it.port.unwrap_or(distribution.default_port())));
    let server = named
        .or_else(api_server)
        .ok_or_else(|| Refusal::Denied("the group sets no cluster.server".to_owned()))?;
    Ok((
        Vec::new(),
        format!("K10{}::", bootstrap_tokens::supervisor_pin(&server, distribution, roots).await?),
    ))
}
