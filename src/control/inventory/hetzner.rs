//! A Hetzner Cloud project as an inventory. Its API tells no UUIDs, and a server proves itself by its private address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use governor::{DefaultDirectRateLimiter, Quota};
use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{Guest, Inventory, Pace, Power, SystemUuid, Vm, Vms, turn};
use crate::config::is_loopback;
use crate::control::endpoint::tokens::{self, TokenError};
use crate::control::refusal::deny_if;
use crate::control::{Refusal, lock};
use crate::faults::Secret;
use crate::host::Host;
use crate::host::download::{DownloadError, Route};
use crate::kube::{KubeError, body_up_to};

const ENDPOINT_VARIABLE: &str = "HCLOUD_ENDPOINT";
const ENDPOINT: &str = "https://api.hetzner.cloud/v1";
const PER_PAGE: usize = 50;
const MOST_PAGES: usize = 200;
const LARGEST_BODY: usize = 8 << 20;
const PARALLEL_REQUESTS: usize = 8;
/// The project has 3,600 requests an hour, which its autoscaler needs too. Lists take a quarter at most.
const REST_PER_PAGE: Duration = Duration::from_secs(4);
const BUDGET: Quota =
    Quota::per_hour(NonZeroU32::new(1800).unwrap()).allow_burst(NonZeroU32::new(600).unwrap());
/// The last of the project's requests are left to others.
const RESERVE: u64 = 100;
const AFTER_LIMIT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("{ENDPOINT_VARIABLE} must begin with https://, or with http:// on loopback")]
    Unprotected,
    #[error("cannot set up HTTPS: {0}")]
    Http(#[from] DownloadError),
}

#[derive(Deserialize)]
struct Server {
    id: u64,
    name: String,
    status: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    private_net: Vec<Attachment>,
}

#[derive(Deserialize)]
struct Attachment {
    network: u64,
    ip: IpAddr,
}

#[derive(Deserialize)]
struct Page {
    servers: Vec<Server>,
    meta: Value,
}

#[derive(Deserialize)]
struct One {
    server: Server,
}

impl From<Server> for Vm {
    fn from(server: Server) -> Vm {
        Vm {
            id: server.id,
            title: format!("server {}", server.id),
            name: Some(server.name),
            power: match server.status.as_str() {
                "running" => Power::Running,
                "off" => Power::Stopped,
                _ => Power::Unknown,
            },
            labels: server.labels,
            private_addresses: server.private_net.iter().map(|it| (it.network, it.ip)).collect(),
            ..Vm::default()
        }
    }
}

pub struct Hetzner {
    http: reqwest::Client,
    base: String,
    /// With a digest of the token: all projects have the one address.
    source: String,
    token: Secret,
    network: Option<u64>,
    budget: DefaultDirectRateLimiter,
    requests: Semaphore,
    paused_until: Mutex<Instant>,
}

impl Hetzner {
    pub fn new(token_file: &Path, network: Option<u64>) -> Result<Hetzner, SetupError> {
        let base = std::env::var(ENDPOINT_VARIABLE).ok().filter(|it| !it.is_empty());
        let base = base.as_deref().unwrap_or(ENDPOINT).trim_end_matches('/').to_owned();
        if !base.starts_with("https://") && !is_loopback(&base) {
            return Err(SetupError::Unprotected);
        }
        let mut builder = Route::default().client(&Host::at("/".into()))?;
        if is_loopback(&base) {
            builder = builder.no_proxy();
        }
        let builder = builder.redirect(reqwest::redirect::Policy::none()).timeout(Duration::from_secs(15));
        let token = tokens::read(token_file)?;
        Ok(Hetzner {
            http: builder.build().map_err(DownloadError::from)?,
            source: format!("{base} {}", &crate::changes::digest(token.expose())[..12]),
            base,
            token,
            network,
            budget: DefaultDirectRateLimiter::direct(BUDGET),
            requests: Semaphore::new(PARALLEL_REQUESTS),
            paused_until: Instant::now().into(),
        })
    }

    /// `None` if Hetzner itself says that there is no such thing.
    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Refusal> {
        let _turn = turn(&self.requests).await?;
        if Instant::now() < *lock(&self.paused_until) || self.budget.check().is_err() {
            return Err(Refusal::unavailable("Hetzner's rate limit is near, so it is not asked for a while"));
        }
        let unreachable =
            |error| Refusal::unavailable(format!("Hetzner cannot be reached: {}", KubeError::from(error)));
        let request = self.http.get(format!("{}{path}", self.base)).bearer_auth(self.token.expose());
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let remaining = response
            .headers()
            .get("ratelimit-remaining")
            .and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
        if status == StatusCode::TOO_MANY_REQUESTS || remaining.is_some_and(|it| it < RESERVE) {
            *lock(&self.paused_until) = Instant::now() + AFTER_LIMIT;
        }
        let body = body_up_to(response, LARGEST_BODY).await.map_err(unreachable)?.unwrap_or_default();
        if status.is_success() {
            let malformed = |_| {
                Refusal::unavailable(format!(
                    "the answer to {path} is not Hetzner's, or is larger than 8 MiB"
                ))
            };
            return serde_json::from_slice(&body).map(Some).map_err(malformed);
        }
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (status, body["error"]["code"].as_str()) {
            (StatusCode::NOT_FOUND, Some("not_found")) => Ok(None),
            _ => Err(Refusal::unavailable(format!(
                "Hetzner answered {status}: {}",
                body["error"]["message"].as_str().unwrap_or("no reason")
            ))),
        }
    }

    async fn server(&self, id: u64) -> Result<Option<Vm>, Refusal> {
        Ok(self.get::<One>(&format!("/servers/{id}")).await?.map(|it| it.server.into()))
    }

    fn has_address(&self, vm: &Vm, guest: &Guest) -> bool {
        vm.private_addresses
            .iter()
            .any(|&(network, ip)| ip == guest.address && self.network.is_none_or(|it| it == network))
    }
}

#[async_trait]
impl Inventory for Hetzner {
    fn source(&self) -> &str {
        &self.source
    }

    fn selectors(&self) -> &'static [&'static str] {
        &["label"]
    }

    fn pace(&self, vms: usize) -> Pace {
        Pace {
            rest: REST_PER_PAGE * vms.div_ceil(PER_PAGE).clamp(1, MOST_PAGES) as u32,
            idle: Duration::ZERO,
        }
    }

    /// A deletion meanwhile shifts the pages, and may hide a server. `is_hidden` finds it.
    async fn read(&self, _: &BTreeSet<SystemUuid>) -> Result<Vms, Refusal> {
        let mut servers = Vec::new();
        for number in 1..=MOST_PAGES {
            let page =
                self.get::<Page>(&format!("/servers?sort=id&per_page={PER_PAGE}&page={number}")).await?;
            let page =
                page.ok_or_else(|| Refusal::unavailable(format!("{} has no list of servers", self.base)))?;
            servers.extend(page.servers);
            if page.meta["pagination"]["next_page"].is_null() {
                return Ok(Vms::new(
                    "the Hetzner project has no such server",
                    servers.into_iter().map(Vm::from),
                ));
            }
        }
        Err(Refusal::unavailable("the Hetzner project has more than 10,000 servers"))
    }

    fn knows_uuids(&self) -> bool {
        false
    }

    /// A report has no serial, and neither has an older agent's request.
    fn locate<'a>(&self, vms: &'a Vms, guest: &Guest) -> Result<&'a Vm, Refusal> {
        let vm = guest
            .serial
            .map_or_else(|| vms.iter().find(|vm| self.has_address(vm, guest)), |id| vms.by_id.get(&id));
        vm.ok_or_else(|| vms.absent())
    }

    fn check_origin(&self, vms: &Vms, vm: &Vm, guest: &Guest) -> Result<(), Refusal> {
        let networks = BTreeSet::from_iter(vms.iter().flat_map(|it| &it.private_addresses).map(|it| it.0));
        // Networks may share their ranges.
        deny_if!(
            self.network.is_none() && networks.len() > 1,
            "the project has several private networks; name the endpoint's with --hetzner-network"
        );
        deny_if!(
            !self.has_address(vm, guest),
            "the request comes from {}, which is not the private address of {vm}",
            guest.address
        );
        Ok(())
    }

    /// Addresses are reused, so the cache is no proof.
    async fn prove(&self, vm: &Vm, guest: &Guest, _: &str) -> Result<Vm, Refusal> {
        let current = self.server(vm.id).await?.filter(|it| self.has_address(it, guest));
        let current = current
            .ok_or_else(|| Refusal::Denied(format!("{vm} no longer has the address {}", guest.address)))?;
        deny_if!(current.power != Power::Running, "{vm} is not running");
        Ok(Vm { uuid: vm.uuid, ..current })
    }

    async fn is_hidden(&self, id: u64) -> Result<bool, Refusal> {
        Ok(self.server(id).await?.is_some())
    }
}
