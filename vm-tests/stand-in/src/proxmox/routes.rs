//! The routes, their permission checks, and the two shapes of an error.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::{Request, StatusCode};
use serde_json::{Value, json};

use super::{Datacenter, Guest, NODES, TOKEN, Version, guest_agent};
use crate::server::{Response, json, lock};

/// An estimate of the four exchanges with a guest agent.
const FILE_READ_TIME: Duration = Duration::from_millis(100);

struct Failure {
    code: u16,
    message: String,
    errors: Option<Value>,
}

fn fail<T>(code: u16, message: impl Into<String>) -> Result<T, Failure> {
    Err(Failure { code, message: message.into(), errors: None })
}

fn bad_parameter<T>(name: &str, cause: String) -> Result<T, Failure> {
    Err(Failure {
        code: 400,
        message: "Parameter verification failed.".into(),
        errors: Some(json!({name: cause})),
    })
}

enum Work {
    Done(Value),
    ReadFile { socket: PathBuf, file: String },
    MadeUpFile(Option<String>),
}

pub async fn answer(datacenter: Arc<Mutex<Datacenter>>, request: Request<Incoming>) -> Response {
    let workers = {
        let datacenter = &mut *lock(&datacenter);
        datacenter.requests.push(request.uri().path().to_owned());
        datacenter.at_once += 1;
        datacenter.most_at_once = datacenter.most_at_once.max(datacenter.at_once);
        datacenter.workers.clone()
    };
    let _worker = workers.acquire().await;
    let (version, work) = {
        let datacenter = lock(&datacenter);
        (datacenter.version, datacenter.route(&request))
    };
    let outcome = match work {
        Ok(Work::Done(data)) => Ok(data),
        Ok(Work::ReadFile { socket, file }) => {
            guest_agent::read_file(&socket, &file).await.or_else(|it| fail(500, it))
        }
        Ok(Work::MadeUpFile(content)) => {
            tokio::time::sleep(FILE_READ_TIME).await;
            let missing = || fail(500, "Agent error: failed to open file: No such file or directory");
            content.map_or_else(missing, |it| Ok(json!({"bytes-read": it.len(), "content": it})))
        }
        Err(failure) => Err(failure),
    };
    lock(&datacenter).at_once -= 1;
    outcome
        .map_or_else(|failure| failure.response(version), |data| json(StatusCode::OK, &json!({"data": data})))
}

impl Failure {
    fn response(self, version: Version) -> Response {
        let mut body = json!({"data": null});
        if version == Version::Pve9 {
            body["message"] = format!("{}\n", self.message).into();
        }
        if let Some(errors) = self.errors {
            body["errors"] = errors;
        }
        let mut response = json(StatusCode::from_u16(self.code).unwrap_or_default(), &body);
        if let Ok(phrase) = ReasonPhrase::try_from(self.message) {
            response.extensions_mut().insert(phrase);
        }
        response
    }
}

impl Datacenter {
    fn route(&self, request: &Request<Incoming>) -> Result<Work, Failure> {
        if request.headers().get("authorization").is_none_or(|given| *given != format!("PVEAPIToken={TOKEN}"))
        {
            return fail(401, "Authentication failed!");
        }
        if self.is_down {
            return fail(595, "Connection refused");
        }
        let pairs = request.uri().query().unwrap_or_default().split('&');
        let query: BTreeMap<_, _> = pairs.filter_map(|pair| pair.split_once('=')).collect();
        let only = |known: &str| match query.keys().find(|name| **name != known) {
            Some(name) => bad_parameter(name, "property is not defined in schema".into()),
            None => Ok(query.get(known).copied()),
        };
        let path = request.uri().path().trim_start_matches("/api2/json/");
        let data = match (request.method().as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
            ("GET", ["cluster", "resources"]) => self.resources(only("type")?),
            ("GET", ["cluster", "nextid"]) => match only("vmid")?.unwrap_or_default() {
                id if self.guest(id).is_some() => bad_parameter("vmid", format!("VM {id} already exists"))?,
                id => id.into(),
            },
            ("GET", ["access", "permissions"]) => {
                let granted: Value = self.privileges.iter().map(|name| (*name, 1)).collect();
                json!({only("path")?.unwrap_or("/vms"): granted})
            }
            ("GET", ["nodes", node, "qemu", id, "config"]) => {
                only("current")?;
                self.permitted(node, id, &["VM.Audit"])?.config()
            }
            ("GET", ["nodes", node, "qemu", id, "status", "current"]) => {
                self.permitted(node, id, &["VM.Audit"])?.status()
            }
            ("GET", ["nodes", node, "qemu", id, "agent", "file-read"]) => {
                let any_of: &[_] = match self.version {
                    Version::Pve8 => &["VM.Monitor"],
                    Version::Pve9 => &["VM.GuestAgent.FileRead", "VM.GuestAgent.Unrestricted"],
                };
                let (guest, file) =
                    (self.permitted(node, id, any_of)?, only("file")?.unwrap_or_default().to_owned());
                return match (guest.agent_socket.clone(), guest.started) {
                    (None, _) if guest.files.is_none() => fail(500, "No QEMU guest agent configured"),
                    (_, None) => fail(500, format!("VM {id} is not running")),
                    (Some(socket), _) => Ok(Work::ReadFile { socket, file }),
                    (None, _) => {
                        Ok(Work::MadeUpFile(guest.files.as_ref().and_then(|it| it.get(&file).cloned())))
                    }
                };
            }
            (method, _) => fail(501, format!("Method '{method} /{path}' not implemented"))?,
        };
        Ok(Work::Done(data))
    }

    fn guest(&self, id: &str) -> Option<&Guest> {
        self.guests.get(&id.parse().ok()?)
    }

    /// In Proxmox's order: the privilege, the proxying to the node, and then the configuration file.
    fn permitted(&self, node: &str, id: &str, any_of: &[&str]) -> Result<&Guest, Failure> {
        let guest = self.guest(id);
        if guest.is_some_and(|it| it.is_hidden) || !any_of.iter().any(|it| self.privileges.contains(it)) {
            return fail(403, format!("Permission check failed (/vms/{id}, {})", any_of.join("|")));
        }
        if self.offline_node == Some(node) {
            return fail(595, "No route to host");
        }
        let missing =
            || fail(500, format!("Configuration file 'nodes/{node}/qemu-server/{id}.conf' does not exist"));
        guest.filter(|guest| guest.node == node).map_or_else(missing, Ok)
    }

    fn resources(&self, kind: Option<&str>) -> Value {
        let nodes = NODES.map(|node| {
            let status = if self.offline_node == Some(node) { "offline" } else { "online" };
            json!({"id": format!("node/{node}"), "type": "node", "node": node, "status": status})
        });
        let visible =
            self.guests.iter().filter(|(_, it)| !it.is_hidden && self.privileges.contains(&"VM.Audit"));
        let vms = visible.map(|(id, guest)| {
            let has_statistics = !guest.is_fresh && self.offline_node != Some(guest.node);
            let mut entry = if has_statistics { guest.status() } else { json!({"status": "unknown"}) };
            (entry["id"], entry["vmid"]) = (format!("qemu/{id}").into(), (*id).into());
            (entry["type"], entry["node"]) = ("qemu".into(), guest.node.into());
            if let Some(pool) = guest.pool.filter(|_| self.privileges.contains(&"Pool.Audit")) {
                entry["pool"] = pool.into();
            }
            if !guest.tags.is_empty() {
                entry["tags"] = guest.tags.join(";").into();
            }
            entry
        });
        let nodes = nodes.into_iter().filter(|_| kind != Some("vm"));
        vms.filter(|_| kind != Some("node")).chain(nodes).collect()
    }
}

impl Guest {
    fn config(&self) -> Value {
        let mut config =
            json!({"name": self.name, "memory": "2048", "smbios1": format!("uuid={}", self.uuid)});
        if !self.tags.is_empty() {
            config["tags"] = self.tags.join(";").into();
        }
        if self.is_template {
            config["template"] = 1.into();
        }
        config
    }

    fn status(&self) -> Value {
        json!({
            "name": self.name,
            "template": u8::from(self.is_template),
            "status": if self.started.is_some() { "running" } else { "stopped" },
            "uptime": self.started.map_or(0, |started| started.elapsed().as_secs()),
        })
    }
}
