//! systemd and its sister services, over D-Bus.

use std::cell::RefCell;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::stream::{LocalBoxStream, select_all};
use futures_util::{FutureExt, StreamExt};
use zbus::{Connection, MatchRule, MessageStream, OwnedObjectPath, OwnedVariant};

use super::HostError;

/// resolved refuses links that networkd manages; networkd passes the setting on.
const LINK_BUSY: &str = "org.freedesktop.resolve1.LinkBusy";
/// A little longer than systemd's own default for a start or a stop.
pub const UNIT_TIMEOUT: Duration = Duration::from_secs(100);
const CALL_TIMEOUT: Duration = Duration::from_secs(25);
const RESYNC_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unit {
    pub is_loaded: bool,
    pub active: String,
    pub sub: String,
    /// `enabled`, `disabled`, `masked` and so on.
    pub file_state: String,
    pub has_job: bool,
    pub can_reload: bool,
    /// Its files have changed since systemd read them.
    pub needs_daemon_reload: bool,
    pub restarts: u32,
    /// When its latest start began, also if it has died since.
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
    /// Gives a link back the resolvers that its own configuration or DHCP names.
    async fn revert_link_dns(&self, link: u32) -> Result<(), HostError>;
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
        let Some(changes) = &mut self.0 else { return tokio::time::sleep(RESYNC_PERIOD / 4).await };
        if let Ok(None) = tokio::time::timeout(RESYNC_PERIOD, changes.next()).await {
            self.0 = None;
            return;
        }
        // One change comes as several signals.
        while let Some(Some(())) = changes.next().now_or_never() {}
    }
}

/// Each is the kind of change, a link and its target.
type UnitFileChanges = Vec<(String, String, String)>;
/// Each is an address family and an address.
type DnsServers = [(i32, Vec<u8>)];

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
trait Manager {
    fn get_unit(&self, name: &str) -> zbus::Result<OwnedObjectPath>;
    fn start_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;
    fn stop_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;
    fn restart_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;
    fn reload_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;
    fn reset_failed_unit(&self, name: &str) -> zbus::Result<()>;
    fn enable_unit_files(
        &self,
        names: &[&str],
        runtime: bool,
        force: bool,
    ) -> zbus::Result<(bool, UnitFileChanges)>;
    fn disable_unit_files(&self, names: &[&str], runtime: bool) -> zbus::Result<UnitFileChanges>;
    fn reload(&self) -> zbus::Result<()>;
    fn subscribe(&self) -> zbus::Result<()>;
}

/// A proxy's own properties are cached, which costs a `GetAll` and a subscription for each object.
#[zbus::proxy(interface = "org.freedesktop.DBus.Properties", default_service = "org.freedesktop.systemd1")]
trait Properties {
    fn get(&self, interface: &str, name: &str) -> zbus::Result<OwnedVariant>;
    fn get_all(&self, interface: &str) -> zbus::Result<UnitProperties>;
}

#[derive(zbus::DeserializeDict, zbus::Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
struct UnitProperties {
    load_state: String,
    active_state: String,
    sub_state: String,
    unit_file_state: String,
    can_reload: bool,
    need_daemon_reload: bool,
    inactive_exit_timestamp: u64,
    job: (u32, OwnedObjectPath),
}

#[zbus::proxy(
    interface = "org.freedesktop.resolve1.Manager",
    default_service = "org.freedesktop.resolve1",
    default_path = "/org/freedesktop/resolve1"
)]
trait Resolved {
    #[zbus(name = "SetLinkDNS")]
    fn set_link_dns(&self, link: i32, servers: &DnsServers) -> zbus::Result<()>;
    fn revert_link(&self, link: i32) -> zbus::Result<()>;
    fn flush_caches(&self) -> zbus::Result<()>;
}

#[zbus::proxy(
    interface = "org.freedesktop.network1.Manager",
    default_service = "org.freedesktop.network1",
    default_path = "/org/freedesktop/network1"
)]
trait Networkd {
    #[zbus(name = "SetLinkDNS")]
    fn set_link_dns(&self, link: i32, servers: &DnsServers) -> zbus::Result<()>;
    #[zbus(name = "RevertLinkDNS")]
    fn revert_link_dns(&self, link: i32) -> zbus::Result<()>;
    fn reload(&self) -> zbus::Result<()>;
}

#[zbus::proxy(interface = "org.freedesktop.NetworkManager", assume_defaults = true)]
trait NetworkManager {
    fn reload(&self, flags: u32) -> zbus::Result<()>;
}

pub struct Bus {
    is_live: bool,
    connection: RefCell<Option<Connection>>,
}

fn failure(action: &str, cause: impl ToString) -> HostError {
    HostError::Bus { action: action.to_owned(), cause: cause.to_string() }
}

async fn bounded<T>(action: &str, calls: impl Future<Output = zbus::Result<T>>) -> Result<T, HostError> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, calls).await.map_err(|_| failure(action, "timed out"))?;
    answer.map_err(|error| failure(action, error))
}

fn is_named(error: &zbus::Error, wanted: &str) -> bool {
    matches!(error, zbus::Error::MethodError(name, ..) if name.as_str() == wanted)
}

async fn property<T>(bus: &Connection, path: &str, interface: &str, name: &str) -> zbus::Result<T>
where
    T: TryFrom<OwnedVariant, Error: Into<zbus::Error>>,
{
    let interface = format!("org.freedesktop.systemd1.{interface}");
    PropertiesProxy::new(bus, path).await?.get(&interface, name).await?.try_into().map_err(Into::into)
}

fn unit_path(name: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("_{byte:02x}") }
    };
    format!("/org/freedesktop/systemd1/unit/{}", name.bytes().map(escape).collect::<String>())
}

impl Bus {
    pub fn new(is_live: bool) -> Bus {
        Bus { is_live, connection: RefCell::new(None) }
    }

    /// Connects on first use, and again after the bus has restarted.
    async fn connection(&self) -> Result<Connection, HostError> {
        if !self.is_live {
            return Err(failure("reach systemd", "this is not the running system's root"));
        }
        if let Some(open) = self.connection.borrow().clone().filter(|connection| !connection.is_closed()) {
            return Ok(open);
        }
        let connection = bounded("reach systemd", Connection::system()).await?;
        Ok(self.connection.borrow_mut().insert(connection).clone())
    }

    async fn call<T>(
        &self,
        action: &str,
        calls: impl AsyncFnOnce(&Connection) -> zbus::Result<T>,
    ) -> Result<T, HostError> {
        bounded(action, calls(&self.connection().await?)).await
    }
}

#[async_trait(?Send)]
impl Systemd for Bus {
    async fn unit(&self, name: &str) -> Result<Unit, HostError> {
        self.call(&format!("read {name}"), async |bus| {
            // One call, so that the states belong to one moment.
            let path = unit_path(name);
            let all =
                PropertiesProxy::new(bus, &*path).await?.get_all("org.freedesktop.systemd1.Unit").await?;
            let time = |micros| {
                SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(micros)).filter(|_| micros > 0)
            };
            let mut unit = Unit {
                is_loaded: all.load_state == "loaded",
                active: all.active_state,
                sub: all.sub_state,
                file_state: all.unit_file_state,
                can_reload: all.can_reload,
                needs_daemon_reload: all.need_daemon_reload,
                started: time(all.inactive_exit_timestamp),
                has_job: all.job.0 != 0,
                ..Unit::default()
            };
            if unit.is_loaded && name.ends_with(".service") {
                unit.restarts = property(bus, &path, "Service", "NRestarts").await?;
                unit.environment = property(bus, &path, "Service", "Environment").await?;
                // The wait for an automatic restart counts as leaving `inactive` too.
                if unit.has_crashed() {
                    unit.started = time(property(bus, &path, "Service", "ExecMainStartTimestamp").await?);
                }
            }
            Ok(unit)
        })
        .await
    }

    async fn has_job(&self, name: &str) -> Result<bool, HostError> {
        self.call(&format!("read {name}"), async |bus| {
            let path = match ManagerProxy::new(bus).await?.get_unit(name).await {
                Err(error) if is_named(&error, "org.freedesktop.systemd1.NoSuchUnit") => return Ok(false),
                path => path?,
            };
            Ok(property::<(u32, OwnedObjectPath)>(bus, &path, "Unit", "Job").await?.0 != 0)
        })
        .await
    }

    async fn ask(&self, verb: Verb, name: &str) -> Result<(), HostError> {
        let action = format!("{} {name}", format!("{verb:?}").to_lowercase());
        let asked = self.call(&action, async |bus| {
            let manager = ManagerProxy::new(bus).await?;
            match verb {
                Verb::Start => manager.start_unit(name, "replace").await.map(drop),
                Verb::Stop => manager.stop_unit(name, "replace").await.map(drop),
                Verb::Restart => manager.restart_unit(name, "replace").await.map(drop),
                Verb::Reload => manager.reload_unit(name, "replace").await.map(drop),
                Verb::ResetFailed => manager.reset_failed_unit(name).await,
                Verb::Enable => manager.enable_unit_files(&[name], false, false).await.map(drop),
                Verb::Disable => manager.disable_unit_files(&[name], false).await.map(drop),
            }
        });
        // A unit that systemd has unloaded has nothing to reset.
        asked.await.or_else(|error| if verb == Verb::ResetFailed { Ok(()) } else { Err(error) })
    }

    async fn reload(&self) -> Result<(), HostError> {
        self.call("reload systemd", async |bus| ManagerProxy::new(bus).await?.reload().await).await
    }

    async fn environment(&self) -> Result<Vec<String>, HostError> {
        self.call("read systemd's environment", async |bus| {
            property(bus, "/org/freedesktop/systemd1", "Manager", "Environment").await
        })
        .await
    }

    async fn changes(&self, names: &[&str]) -> Result<LocalBoxStream<'static, ()>, HostError> {
        self.call("watch units", async |bus| {
            let mut streams = Vec::new();
            for name in names {
                // A proxy's signal stream would also look up and follow the owner of systemd's name.
                let path = unit_path(name);
                let rule = MatchRule::builder().msg_type(zbus::message::Type::Signal).path(&*path);
                let rule = rule.interface("org.freedesktop.DBus.Properties").build()?;
                streams.push(MessageStream::for_match_rule(rule, bus, None).await?);
            }
            match ManagerProxy::new(bus).await?.subscribe().await {
                Err(error) if !is_named(&error, "org.freedesktop.systemd1.AlreadySubscribed") => Err(error),
                _ => Ok(select_all(streams)
                    .take_while(|it| std::future::ready(it.is_ok()))
                    .map(drop)
                    .boxed_local()),
            }
        })
        .await
    }

    async fn set_link_dns(&self, link: u32, servers: &[IpAddr]) -> Result<(), HostError> {
        let encode = |address: &IpAddr| match address {
            IpAddr::V4(v4) => (nix::libc::AF_INET, v4.octets().to_vec()),
            IpAddr::V6(v6) => (nix::libc::AF_INET6, v6.octets().to_vec()),
        };
        let (link, servers) = (link.cast_signed(), servers.iter().map(encode).collect::<Vec<_>>());
        self.call("set a link's resolvers", async |bus| {
            let resolved = ResolvedProxy::new(bus).await?;
            match resolved.set_link_dns(link, &servers).await {
                Err(error) if is_named(&error, LINK_BUSY) => {
                    NetworkdProxy::new(bus).await?.set_link_dns(link, &servers).await?;
                }
                result => result?,
            }
            resolved.flush_caches().await
        })
        .await
    }

    async fn revert_link_dns(&self, link: u32) -> Result<(), HostError> {
        self.call("revert a link's resolvers", async |bus| {
            let resolved = ResolvedProxy::new(bus).await?;
            match resolved.revert_link(link.cast_signed()).await {
                Err(error) if is_named(&error, LINK_BUSY) => {
                    NetworkdProxy::new(bus).await?.revert_link_dns(link.cast_signed()).await?;
                }
                result => result?,
            }
            resolved.flush_caches().await
        })
        .await
    }

    async fn reload_networkd(&self) -> Result<(), HostError> {
        self.call("reload systemd-networkd", async |bus| NetworkdProxy::new(bus).await?.reload().await).await
    }

    async fn reload_network_manager_dns(&self) -> Result<(), HostError> {
        const CONFIGURATION_AND_DNS: u32 = 0x1 | 0x2;
        self.call("reload NetworkManager", async |bus| {
            NetworkManagerProxy::new(bus).await?.reload(CONFIGURATION_AND_DNS).await
        })
        .await
    }
}
