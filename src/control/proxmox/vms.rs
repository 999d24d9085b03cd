//! The routes that tell of VMs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Api, ProxmoxError};

/// A guest in the cluster's list. All but its id, kind and node come from statistics that are some seconds
/// old, and that a fresh clone lacks.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Listed {
    #[serde(rename = "vmid")]
    pub id: u32,
    #[serde(rename = "type")]
    pub kind: String,
    pub node: String,
    pub name: Option<String>,
    #[serde(default)]
    pub status: String,
    #[serde(default)]
    pub uptime: u64,
    pub lock: Option<String>,
    /// Left out unless the token has `Pool.Audit` on it.
    pub pool: Option<String>,
    pub tags: Option<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Config {
    pub name: Option<String>,
    #[serde(rename = "template", deserialize_with = "flag")]
    pub is_template: bool,
    pub lock: Option<String>,
    pub smbios1: String,
    /// A number, if Perl has seen it as one.
    pub tags: Value,
}

impl Config {
    pub fn tags(&self) -> Vec<String> {
        let text = self.tags.as_str().map(str::to_owned).or(self.tags.as_number().map(ToString::to_string));
        text.iter()
            .flat_map(|it| it.split([';', ',', ' ']))
            .filter(|it| !it.is_empty())
            .map(str::to_owned)
            .collect()
    }

    pub fn uuid(&self) -> Option<&str> {
        self.smbios1.split(',').find_map(|field| field.strip_prefix("uuid="))
    }
}

/// Perl has no booleans, and its numbers turn into strings when they are looked at as such.
fn is_set(value: &Value) -> bool {
    *value == 1 || *value == "1" || *value == true
}

fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Value::deserialize(deserializer).map(|value| is_set(&value))
}

impl Listed {
    fn path(&self) -> String {
        format!("/nodes/{}/qemu/{}", self.node, self.id)
    }
}

impl Api {
    /// The VMs on which the token has `VM.Audit`. Proxmox leaves the others out without a word.
    pub async fn vms(&self) -> Result<Vec<Listed>, ProxmoxError> {
        Ok(self.guests().await?.into_iter().filter(|guest| guest.kind == "qemu").collect())
    }

    /// Containers draw on the same ids as VMs.
    pub async fn is_container(&self, id: u32) -> Result<bool, ProxmoxError> {
        Ok(self.guests().await?.iter().any(|guest| guest.id == id && guest.kind == "lxc"))
    }

    async fn guests(&self) -> Result<Vec<Listed>, ProxmoxError> {
        self.get("/cluster/resources?type=vm").await
    }

    pub async fn offline_nodes(&self) -> Result<BTreeSet<String>, ProxmoxError> {
        let nodes: Vec<Value> = self.get("/cluster/resources?type=node").await?;
        let offline = nodes.iter().filter(|node| node["status"] == "offline");
        Ok(offline.filter_map(|node| node["node"].as_str().map(str::to_owned)).collect())
    }

    /// What the VM runs with, without the changes that wait for its next start.
    pub async fn config(&self, vm: &Listed) -> Result<Config, ProxmoxError> {
        self.get(&format!("{}/config?current=1", vm.path())).await
    }

    /// Asked of the VM's node, so it is current. `None` unless the VM runs.
    pub async fn uptime(&self, vm: &Listed) -> Result<Option<Duration>, ProxmoxError> {
        let status: Value = self.get(&format!("{}/status/current", vm.path())).await?;
        Ok(status["uptime"].as_u64().filter(|_| status["status"] == "running").map(Duration::from_secs))
    }

    /// Proxmox tells any token this, even of a VM that it hides from it.
    pub async fn is_id_free(&self, id: u32) -> Result<bool, ProxmoxError> {
        match self.get::<Value>(&format!("/cluster/nextid?vmid={id}")).await {
            Err(ProxmoxError::Status { code: 400, .. }) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    pub async fn may_list_any_vm(&self) -> Result<bool, ProxmoxError> {
        let paths: BTreeMap<String, Value> = self.get("/access/permissions").await?;
        Ok(paths.values().any(|privileges| !privileges["VM.Audit"].is_null()))
    }

    /// Whether `VM.Audit` is passed down from `/vms`, as opposed to granted on a pool or on single VMs.
    pub async fn may_list_all_vms(&self) -> Result<bool, ProxmoxError> {
        let paths: Value = self.get("/access/permissions?path=/vms").await?;
        Ok(is_set(&paths["/vms"]["VM.Audit"]))
    }

    /// `path` must need no escaping in a URL. Older servers refuse any parameter that would bound the read.
    pub async fn read_file(&self, vm: &Listed, path: &str) -> Result<String, ProxmoxError> {
        #[derive(Deserialize)]
        struct File {
            content: String,
        }
        Ok(self.get::<File>(&format!("{}/agent/file-read?file={path}", vm.path())).await?.content)
    }
}
