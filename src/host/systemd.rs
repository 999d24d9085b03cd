//! systemd and its sister services, over D-Bus.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::stream::{LocalBoxStream, select_all};
use futures_util::{FutureExt, StreamExt};
use zbus::{Connection, DynamicType, MatchRule, Message, MessageStream, OwnedObjectPath, OwnedVariant};

use super::HostError;

const CALL_LIMIT: Duration = Duration::from_secs(25);
const LOOK_ANYWAY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unit {
    pub is_loaded: bool,
    pub active: String,
    pub sub: String,
    /// `enabled`, `disabled`, `masked` and so on.
    pub file_state: String,
    pub has_job: bool,
    pub can_reload: bool,
    pub restarts: u32,
    /// When its latest start began.
    pub started: Option<SystemTime>,
    /// Its `Environment=` settings.
    pub environment: Vec<String>,
}

impl Unit {
    pub fn is_active(&self) -> bool {
        self.active == "active"
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.active.as_str(), "inactive" | "failed") && !self.has_job
    }

    /// It has died and is not running now.
    pub fn has_crashed(&self) -> bool {
        self.active == "failed" || self.awaits_auto_restart()
    }

    fn awaits_auto_restart(&self) -> bool {
        self.sub.starts_with("auto-restart")
    }

    /// Not masked or static. Which of the two it is, systemd updates only at a reload, so ask regardless.
    pub fn is_switchable(&self) -> bool {
        matches!(self.file_state.as_str(), "enabled" | "disabled")
    }

    pub fn is_enabled(&self) -> bool {
        self.file_state.starts_with("enabled")
    }
}

/// A request about a unit. None waits for the job that it queues.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Start,
    Stop,
    Restart,
    Reload,
    /// Also resets the count of restarts.
    ResetFailed,
    Enable,
    Disable,
}

#[async_trait(?Send)]
pub trait Systemd {
    async fn unit(&self, name: &str) -> Result<Unit, HostError>;
    /// Far cheaper than `unit`, for which systemd reads a unit that is not in use, and all that it names.
    async fn has_job(&self, name: &str) -> Result<bool, HostError>;
    async fn ask(&self, verb: Verb, name: &str) -> Result<(), HostError>;
    /// Rereads unit files.
    async fn reload(&self) -> Result<(), HostError>;
    /// The variables that every service gets.
    async fn environment(&self) -> Result<Vec<String>, HostError>;
    /// Yields when one of the units changes; ends if the bus goes away.
    async fn changes(&self, names: &[&str]) -> Result<LocalBoxStream<'static, ()>, HostError>;
    /// Sets a link's resolvers in systemd-resolved, which keeps running.
    async fn set_link_dns(&self, link: u32, servers: &[IpAddr]) -> Result<(), HostError>;
    /// Has systemd-networkd reread its files.
    async fn reload_networkd(&self) -> Result<(), HostError>;
    /// Has NetworkManager reread its resolver settings, and nothing else.
    async fn reload_network_manager_dns(&self) -> Result<(), HostError>;
}

impl dyn Systemd {
    /// Asks, and waits up to `limit` for the job to end. Returns the unit as it then is.
    pub async fn complete(&self, verb: Verb, name: &str, limit: Duration) -> Result<Unit, HostError> {
        self.ask(verb, name).await?;
        self.settled(name, limit).await
    }

    /// The unit, once it has no job or awaits an automatic restart, or after `limit`.
    pub async fn settled(&self, name: &str, limit: Duration) -> Result<Unit, HostError> {
        let mut changes = self.watch(name).await;
        let deadline = tokio::time::Instant::now() + limit;
        loop {
            let unit = self.unit(name).await?;
            // Not `has_crashed`: a restart whose stop went badly passes through `failed`.
            if !unit.has_job || unit.awaits_auto_restart() || tokio::time::Instant::now() >= deadline {
                return Ok(unit);
            }
            changes.next().await;
        }
    }

    /// Begin this before the first look at the unit, so that no change falls between the two.
    pub async fn watch(&self, name: &str) -> UnitWatch {
        UnitWatch(self.changes(&[name]).await.ok())
    }
}

/// Asking systemd again and again takes its time from the very start that is being waited for.
pub struct UnitWatch(Option<LocalBoxStream<'static, ()>>);

impl UnitWatch {
    /// Returns when the unit may have changed. The bus can lose a signal, or go away.
    pub async fn next(&mut self) {
        let Some(changes) = &mut self.0 else { return tokio::time::sleep(LOOK_ANYWAY / 4).await };
        if let Ok(None) = tokio::time::timeout(LOOK_ANYWAY, changes.next()).await {
            self.0 = None;
            return;
        }
        // One change comes as several signals.
        while let Some(Some(())) = changes.next().now_or_never() {}
    }
}

#[derive(Clone, Copy)]
struct Service {
    name: &'static str,
    path: &'static str,
    interface: &'static str,
}

macro_rules! manager {
    ($name:literal) => {
        Service {
            name: concat!("org.freedesktop.", $name),
            path: concat!("/org/freedesktop/", $name),
            interface: concat!("org.freedesktop.", $name, ".Manager"),
        }
    };
}

const SYSTEMD: Service = manager!("systemd1");
const RESOLVED: Service = manager!("resolve1");
const NETWORKD: Service = manager!("network1");
const NETWORK_MANAGER: Service =
    Service { interface: "org.freedesktop.NetworkManager", ..manager!("NetworkManager") };
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";

pub struct Bus {
    is_live: bool,
    connection: RefCell<Option<Connection>>,
}

fn failure<E: ToString>(action: &str) -> impl FnOnce(E) -> HostError {
    move |cause| HostError::Bus { action: action.to_owned(), cause: cause.to_string() }
}

fn unit_path(name: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("_{byte:02x}") }
    };
    format!("{}/unit/{}", SYSTEMD.path, name.bytes().map(escape).collect::<String>())
}

impl Bus {
    pub fn new(is_live: bool) -> Bus {
        Bus { is_live, connection: RefCell::new(None) }
    }

    /// Connects on first use, and again after the bus has restarted.
    async fn connection(&self) -> Result<Connection, HostError> {
        if !self.is_live {
            return Err(failure("reach systemd")("this is not the running system's root"));
        }
        if let Some(open) = self.connection.borrow().clone().filter(|connection| !connection.is_closed()) {
            return Ok(open);
        }
        let connecting = zbus::connection::Builder::system().method_timeout(CALL_LIMIT).build();
        let connection =
            tokio::time::timeout(CALL_LIMIT, connecting).await.map_err(failure("reach systemd"))?;
        Ok(self.connection.borrow_mut().insert(connection.map_err(failure("reach systemd"))?).clone())
    }

    async fn call_at(
        &self,
        to: Service,
        path: &str,
        method: &str,
        body: &(impl serde::Serialize + DynamicType),
    ) -> Result<Message, HostError> {
        let connection = self.connection().await?;
        let reply = connection.call_method(Some(to.name), path, Some(to.interface), method, body).await;
        reply.map_err(failure(&format!("call {method}")))
    }

    async fn call(
        &self,
        to: Service,
        method: &str,
        body: &(impl serde::Serialize + DynamicType),
    ) -> Result<(), HostError> {
        self.call_at(to, to.path, method, body).await.map(drop)
    }

    async fn property<T: TryFrom<OwnedVariant>>(
        &self,
        path: &str,
        interface: &str,
        name: &str,
    ) -> Result<T, HostError> {
        let interface = format!("{}.{interface}", SYSTEMD.name);
        let reply = self
            .call_at(Service { interface: PROPERTIES, ..SYSTEMD }, path, "Get", &(interface, name))
            .await?;
        let value: OwnedVariant = reply.body().deserialize().map_err(failure("read a property"))?;
        T::try_from(value).map_err(|_| failure("read a property")(format!("{name} has an unexpected type")))
    }
}

#[async_trait(?Send)]
impl Systemd for Bus {
    async fn unit(&self, name: &str) -> Result<Unit, HostError> {
        let path = unit_path(name);
        // One call, so that the states belong to one moment.
        let getting = Service { interface: PROPERTIES, ..SYSTEMD };
        let reply = self.call_at(getting, &path, "GetAll", &("org.freedesktop.systemd1.Unit",)).await?;
        let mut all: HashMap<String, OwnedVariant> =
            reply.body().deserialize().map_err(failure("read a unit"))?;
        let job = all.remove("Job").and_then(|job| <(u32, OwnedObjectPath)>::try_from(job).ok());
        let can_reload =
            all.remove("CanReload").and_then(|value| bool::try_from(value).ok()).unwrap_or_default();
        let started = all.remove("InactiveExitTimestamp").and_then(|value| u64::try_from(value).ok());
        let mut text =
            |key: &str| all.remove(key).and_then(|value| String::try_from(value).ok()).unwrap_or_default();
        let mut unit = Unit {
            is_loaded: text("LoadState") == "loaded",
            active: text("ActiveState"),
            sub: text("SubState"),
            file_state: text("UnitFileState"),
            can_reload,
            started: started
                .filter(|&it| it > 0)
                .and_then(|it| SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(it))),
            has_job: job.is_some_and(|(id, _)| id != 0),
            ..Unit::default()
        };
        if unit.is_loaded && name.ends_with(".service") {
            unit.restarts = self.property(&path, "Service", "NRestarts").await?;
            unit.environment = self.property(&path, "Service", "Environment").await?;
        }
        Ok(unit)
    }

    async fn has_job(&self, name: &str) -> Result<bool, HostError> {
        match self.call(SYSTEMD, "GetUnit", &(name,)).await {
            Err(HostError::Bus { cause, .. }) if cause.contains("NoSuchUnit") => return Ok(false),
            result => result?,
        }
        let (id, _): (u32, OwnedObjectPath) = self.property(&unit_path(name), "Unit", "Job").await?;
        Ok(id != 0)
    }

    async fn ask(&self, verb: Verb, name: &str) -> Result<(), HostError> {
        let result = match verb {
            Verb::Start | Verb::Stop | Verb::Restart | Verb::Reload => {
                self.call(SYSTEMD, &format!("{verb:?}Unit"), &(name, "replace")).await
            }
            // A unit that systemd has unloaded has nothing to reset.
            Verb::ResetFailed => self.call(SYSTEMD, "ResetFailedUnit", &(name,)).await.or(Ok(())),
            Verb::Enable => self.call(SYSTEMD, "EnableUnitFiles", &(vec![name], false, false)).await,
            Verb::Disable => self.call(SYSTEMD, "DisableUnitFiles", &(vec![name], false)).await,
        };
        result.map_err(|error| match error {
            HostError::Bus { cause, .. } => {
                failure(&format!("{} {name}", format!("{verb:?}").to_lowercase()))(cause)
            }
            other => other,
        })
    }

    async fn reload(&self) -> Result<(), HostError> {
        self.call(SYSTEMD, "Reload", &()).await
    }

    async fn environment(&self) -> Result<Vec<String>, HostError> {
        self.property(SYSTEMD.path, "Manager", "Environment").await
    }

    async fn changes(&self, names: &[&str]) -> Result<LocalBoxStream<'static, ()>, HostError> {
        let connection = self.connection().await?;
        let mut streams = Vec::new();
        for name in names {
            let path = unit_path(name);
            let rule = MatchRule::builder()
                .msg_type(zbus::message::Type::Signal)
                .interface(PROPERTIES)
                .path(path.as_str());
            let stream = MessageStream::for_match_rule(
                rule.build().map_err(failure("watch units"))?,
                &connection,
                None,
            )
            .await;
            streams.push(stream.map_err(failure("watch units"))?);
        }
        match self.call(SYSTEMD, "Subscribe", &()).await {
            Err(HostError::Bus { cause, .. }) if cause.contains("AlreadySubscribed") => {}
            result => result?,
        }
        Ok(select_all(streams)
            .take_while(|message| std::future::ready(message.is_ok()))
            .map(drop)
            .boxed_local())
    }

    async fn set_link_dns(&self, link: u32, servers: &[IpAddr]) -> Result<(), HostError> {
        let encode = |address: &IpAddr| match address {
            IpAddr::V4(v4) => (nix::libc::AF_INET, v4.octets().to_vec()),
            IpAddr::V6(v6) => (nix::libc::AF_INET6, v6.octets().to_vec()),
        };
        let servers = (link.cast_signed(), servers.iter().map(encode).collect::<Vec<_>>());
        // resolved refuses links that networkd manages; networkd passes the setting on.
        match self.call(RESOLVED, "SetLinkDNS", &servers).await {
            Err(HostError::Bus { cause, .. }) if cause.contains("LinkBusy") => {
                self.call(NETWORKD, "SetLinkDNS", &servers).await?
            }
            result => result?,
        }
        self.call(RESOLVED, "FlushCaches", &()).await
    }

    async fn reload_networkd(&self) -> Result<(), HostError> {
        self.call(NETWORKD, "Reload", &()).await
    }

    async fn reload_network_manager_dns(&self) -> Result<(), HostError> {
        const CONFIGURATION_AND_DNS: u32 = 0x1 | 0x2;
        self.call(NETWORK_MANAGER, "Reload", &(CONFIGURATION_AND_DNS,)).await
    }
}
