//! A Proxmox VM's guest agent, through the API.

use super::{Channel, Obstacle};
use crate::control::proxmox::{Api, Listed, ProxmoxError};

/// Each VM that the list shows without a name costs a request.
const MOST_NAMELESS: usize = 64;

pub struct Vm {
    api: Api,
    /// An id or a name.
    wanted: String,
    found: Option<Listed>,
}

impl From<ProxmoxError> for Obstacle {
    fn from(error: ProxmoxError) -> Obstacle {
        if error.is_final() {
            Obstacle::WrongCall(error.to_string())
        } else {
            Obstacle::Hypervisor(error.to_string())
        }
    }
}

#[async_trait::async_trait]
impl Channel for Vm {
    /// Each holds one of three API workers for 3 s.
    fn is_shared(&self) -> bool {
        true
    }

    async fn read(&mut self, path: &'static str, limit: usize) -> Result<Vec<u8>, Obstacle> {
        if let Some(vm) = self.found.take() {
            match self.read_from(vm, path, limit).await {
                // It may have migrated, or have been destroyed, and the token's rights on it with it.
                Err(Obstacle::Hypervisor(_) | Obstacle::Stopped | Obstacle::WrongCall(_)) => {}
                outcome => return outcome,
            }
        }
        let vm = self.find().await?;
        self.read_from(vm, path, limit).await
    }
}

impl Vm {
    pub fn new(api: Api, wanted: String) -> Vm {
        Vm { api, wanted, found: None }
    }

    async fn read_from(&mut self, vm: Listed, path: &'static str, limit: usize) -> Result<Vec<u8>, Obstacle> {
        let outcome = match self.api.read_file(&vm, path).await {
            Ok(content) if content.len() > limit => Err(Obstacle::TooLarge(path)),
            Ok(content) => Ok(content.into_bytes()),
            Err(error) => Err(obstacle(error, vm.id, path)),
        };
        self.found =
            Some(vm).filter(|_| !matches!(outcome, Err(Obstacle::Hypervisor(_) | Obstacle::Stopped)));
        outcome
    }

    async fn find(&self) -> Result<Listed, Obstacle> {
        let mut vms = self.api.vms().await?;
        if vms.is_empty() && !self.api.may_list_any_vm().await? {
            return Err(ProxmoxError::Privilege("it needs VM.Audit to find the VM".to_owned()).into());
        }
        match self.wanted.parse::<u32>() {
            Ok(id) => vms.retain(|vm| vm.id == id),
            Err(_) => vms = self.named(vms).await?,
        }
        if vms.len() > 1 {
            let ids: Vec<_> = vms.iter().map(|vm| vm.id.to_string()).collect();
            return Err(Obstacle::WrongCall(format!(
                "the VMs {} are all named `{}`; give --vm an id",
                ids.join(", "),
                self.wanted
            )));
        }
        vms.pop().ok_or_else(|| {
            Obstacle::Hypervisor(format!(
                "Proxmox has no VM `{}` on which the token has VM.Audit",
                self.wanted
            ))
        })
    }

    /// The list's names are old or absent, so each is checked against the VM's configuration.
    async fn named(&self, vms: Vec<Listed>) -> Result<Vec<Listed>, ProxmoxError> {
        let is_wanted =
            |name: &Option<String>| name.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(&self.wanted));
        let offline = self.api.offline_nodes().await?;
        let nameless = vms.iter().filter(|vm| vm.name.is_none() && !offline.contains(&vm.node));
        let candidates: Vec<_> =
            vms.iter().filter(|vm| is_wanted(&vm.name)).chain(nameless.take(MOST_NAMELESS)).collect();
        let mut named = Vec::new();
        for vm in candidates {
            let is_named = match self.api.config(vm).await {
                Ok(config) => is_wanted(&config.name) && !config.is_template,
                Err(error) if error.is_final() => return Err(error),
                Err(_) => is_wanted(&vm.name),
            };
            named.extend(is_named.then(|| vm.clone()));
        }
        named.sort_by_key(|vm| vm.id);
        Ok(named)
    }
}

pub fn obstacle(error: ProxmoxError, id: u32, path: &'static str) -> Obstacle {
    let ProxmoxError::Status { code: 500, message } = &error else { return error.into() };
    match (message.strip_prefix("Agent error: "), message.as_str()) {
        (Some(words), _) => Obstacle::of_guest_agent(path, words),
        (_, "No QEMU guest agent configured") => Obstacle::NoChannel(format!("qm set {id} --agent 1")),
        (_, "QEMU guest agent is not running") => Obstacle::Silent,
        _ if message.ends_with("got timeout") => Obstacle::Silent,
        _ if message.ends_with("not running") => Obstacle::Stopped,
        _ => error.into(),
    }
}
