//! The two routes of the Hetzner Cloud API that read servers, with its paging, errors and rate limit.
//!
//! It follows the API's OpenAPI description and hcloud-go, and speaks plain HTTP.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Instant, UNIX_EPOCH};

use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use serde_json::{Value, json};

use crate::Result;
use crate::server::{Background, Response, json, lock, serve_http};

pub const TOKEN: &str = "LabHetznerTokenLabHetznerTokenLabHetznerTokenLabHetznerToken0000";
/// One request comes back each second.
pub const QUOTA: f64 = 3600.0;

#[derive(Clone)]
pub struct Server {
    pub name: String,
    pub status: &'static str,
    pub labels: BTreeMap<&'static str, &'static str>,
    pub network: u64,
    pub address: IpAddr,
}

pub struct Project {
    pub servers: BTreeMap<u64, Server>,
    pub requests: usize,
    /// The requests that met the rate limit.
    pub refused: usize,
    pub remaining: f64,
    pub is_down: bool,
    refilled: Instant,
}

pub struct Hetzner {
    pub url: String,
    project: Arc<Mutex<Project>>,
    _background: Background,
}

impl Hetzner {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let project = Project {
            servers: BTreeMap::new(),
            requests: 0,
            refused: 0,
            remaining: QUOTA,
            is_down: false,
            refilled: Instant::now(),
        };
        let (background, project) = (Background::start()?, Arc::new(Mutex::new(project)));
        let shared = project.clone();
        let port = background.listen(address, move |stream| {
            let shared = shared.clone();
            serve_http(stream, move |request| std::future::ready(lock(&shared).answer(&request)))
        })?;
        Ok(Self {
            url: format!("http://{}/v1", SocketAddr::new(address.ip(), port)),
            project,
            _background: background,
        })
    }

    pub fn project(&self) -> MutexGuard<'_, Project> {
        lock(&self.project)
    }
}

fn error(status: StatusCode, code: &str, message: &str) -> Response {
    json(status, &json!({"error": {"code": code, "message": message, "details": null}}))
}

fn describe((id, server): (&u64, &Server)) -> Value {
    let attachment = json!({"network": server.network, "ip": server.address, "alias_ips": [], "mac_address": "86:00:00:00:00:01"});
    json!({"id": id, "name": server.name, "status": server.status, "labels": server.labels, "public_net": {"ipv4": null}, "private_net": [attachment]})
}

impl Project {
    fn answer(&mut self, request: &Request<Incoming>) -> Response {
        if request.headers().get("authorization").is_none_or(|it| *it != format!("Bearer {TOKEN}")) {
            return error(StatusCode::UNAUTHORIZED, "unauthorized", "unable to authenticate");
        }
        let rested = std::mem::replace(&mut self.refilled, Instant::now()).elapsed();
        (self.requests, self.remaining) =
            (self.requests + 1, QUOTA.min(self.remaining + rested.as_secs_f64()));
        let mut response = if self.remaining < 1.0 {
            self.refused += 1;
            error(
                StatusCode::TOO_MANY_REQUESTS,
                "rate_limit_exceeded",
                "limit of 3600 requests per hour reached",
            )
        } else {
            self.remaining -= 1.0;
            self.route(request)
        };
        let reset = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() + QUOTA - self.remaining;
        for (name, value) in
            [("ratelimit-limit", QUOTA), ("ratelimit-remaining", self.remaining), ("ratelimit-reset", reset)]
        {
            response.headers_mut().insert(name, (value as u64).into());
        }
        response
    }

    fn route(&self, request: &Request<Incoming>) -> Response {
        let path = request.uri().path();
        let one =
            path.strip_prefix("/v1/servers/").and_then(|id| self.servers.get_key_value(&id.parse().ok()?));
        match one {
            _ if self.is_down => error(StatusCode::SERVICE_UNAVAILABLE, "unavailable", "service unavailable"),
            Some(server) => json(StatusCode::OK, &json!({"server": describe(server)})),
            None if path == "/v1/servers" => {
                json(StatusCode::OK, &self.page(request.uri().query().unwrap_or_default()))
            }
            None => error(StatusCode::NOT_FOUND, "not_found", "server not found"),
        }
    }

    fn page(&self, query: &str) -> Value {
        let number =
            |name: &str| query.split('&').find_map(|it| it.strip_prefix(name)?.parse::<usize>().ok());
        let (page, size) =
            (number("page=").unwrap_or(1).max(1), number("per_page=").unwrap_or(25).clamp(1, 50));
        let last = self.servers.len().div_ceil(size).max(1);
        let pagination = json!({
            "page": page, "per_page": size, "last_page": last, "total_entries": self.servers.len(),
            "previous_page": (page > 1).then(|| page - 1), "next_page": (page < last).then(|| page + 1),
        });
        let servers = Vec::from_iter(self.servers.iter().skip((page - 1) * size).take(size).map(describe));
        json!({"servers": servers, "meta": {"pagination": pagination}})
    }
}
