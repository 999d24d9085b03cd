//! Lookups and releases over TLS on loopback, against a Proxmox and a cluster that a test can change.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use clap::Parser;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::super::{Arguments, Membership};
use crate::control::Refusal;
use crate::control::inventory::{Guest, testing};
use crate::kube::fake::{Authority, Server};

fn uuid_text(number: u32) -> String {
    testing::uuid_text(number.into())
}

fn guest(machine: &str) -> Guest {
    Guest { machine: machine.to_owned(), serial: None, address: [127, 0, 0, 1].into() }
}

#[derive(Parser)]
struct Call {
    #[command(flatten)]
    arguments: Arguments,
}

#[derive(Default)]
struct World {
    /// Each guest's entry in the list, and its configuration.
    guests: BTreeMap<u32, (Value, Value)>,
    hidden: Option<u32>,
    is_pve2_offline: bool,
    has_secret: bool,
    has_lost_node: bool,
    node_changes: bool,
}

impl World {
    fn add(&mut self, id: u32, name: &str, uuid: u32) -> &mut (Value, Value) {
        let listed = json!({"vmid": id, "type": "qemu", "node": "pve1", "status": "running", "uptime": 900, "name": name});
        let config = json!({"name": name, "smbios1": format!("base64=1,uuid={}", uuid_text(uuid))});
        self.guests.entry(id).insert_entry((listed, config)).into_mut()
    }

    /// The Node `w` is not Ready, and has UUID 1.
    fn answer(&self, method: &str, path: &str) -> (u16, String) {
        let id = path.split(['/', '=']).find_map(|part| part.parse::<u32>().ok()).unwrap_or_default();
        let data = match path.trim_start_matches("/api2/json") {
            "/api/v1/nodes/w" if self.has_lost_node => return (404, String::new()),
            "/api/v1/nodes/w" if self.node_changes && method == "DELETE" => return (409, String::new()),
            path if self.has_secret && path.contains("w.node-password.k3s") => {
                return (200, json!({"metadata": {"uid": "s"}}).to_string());
            }
            "/api/v1/nodes/w" => {
                let status = json!({"nodeInfo": {"systemUUID": uuid_text(1)}});
                return (
                    200,
                    json!({"metadata": {"uid": "u", "resourceVersion": "7"}, "status": status}).to_string(),
                );
            }
            "/cluster/resources?type=vm" => {
                self.guests.iter().filter(|it| self.hidden != Some(*it.0)).map(|it| it.1.0.clone()).collect()
            }
            "/cluster/resources?type=node" => {
                json!([{"node": "pve2", "status": if self.is_pve2_offline { "offline" } else { "online" }}])
            }
            "/access/permissions?path=/vms" => json!({"/vms": {"VM.Audit": 1}}),
            path if path.contains("nextid") && self.guests.contains_key(&id) => return (400, String::new()),
            path if path.contains("nextid") => json!(id),
            path if path.ends_with("/status/current") => json!({"status": "running", "uptime": 30}),
            path if path.ends_with("/config?current=1") => self.guests[&id].1.clone(),
            _ => return (404, String::new()),
        };
        (200, json!({"data": data}).to_string())
    }
}

struct Fixture {
    names: Arc<Membership>,
    server: Server,
    world: Arc<Mutex<World>>,
    folder: tempfile::TempDir,
}

impl Fixture {
    async fn start(flags: &str, prepare: impl FnOnce(&mut World)) -> Fixture {
        let (ca, world, folder) =
            (Authority::new("ca", None), Arc::<Mutex<World>>::default(), tempfile::tempdir().unwrap());
        prepare(&mut world.lock().unwrap());
        let shared = world.clone();
        let server = Server::start(&ca.issue("127.0.0.1"), move |request| {
            shared.lock().unwrap().answer(&request.method, &request.path)
        })
        .await;
        let url = format!("https://{}", server.address);
        let kubeconfig = json!({
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "b", "user": "b"}}],
            "clusters": [{"name": "a"}, {"name": "b", "cluster": {"server": url, "certificate-authority": "ca"}}],
            "users": [{"name": "a"}, {"name": "b", "user": {"tokenFile": "bearer"}}],
        });
        let files = [
            ("ca", ca.pem()),
            ("token", "a@pve!b=c".into()),
            ("bearer", "one\n".into()),
            ("kube", kubeconfig.to_string()),
        ];
        files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let line = format!("x {flags}")
            .replace(
                "PROXMOX",
                &format!("--proxmox {url} --proxmox-ca-file @/ca --proxmox-token-file @/token"),
            )
            .replace('@', folder.path().to_str().unwrap());
        let mut names =
            Membership::new(&Call::parse_from(line.split_whitespace()).arguments, folder.path()).unwrap();
        names.poller.iter_mut().for_each(|it| it.longest_rest = Duration::from_millis(20));
        let names = Arc::new(names);
        let kept = names.clone();
        tokio::spawn(async move { kept.run().await });
        Fixture { names, server, world, folder }
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// Asks again while a slow machine is at its first reading.
    async fn look_up(&self, uuid: u32) -> Result<String, Refusal> {
        for _ in 0..20 {
            match self.names.look_up(&guest(&uuid_text(uuid))).await {
                Err(Refusal::Unavailable(cause)) if cause.contains("still being read") => {}
                answer => return answer,
            }
        }
        panic!("the inventory was never read");
    }

    async fn release(&self, uuid: u32) -> String {
        let (names, machine) = (self.names.clone(), uuid_text(uuid));
        let release = tokio::spawn(async move { names.release(&guest(&machine), Some("w")).await });
        release.await.unwrap().unwrap_or_else(|refusal| refusal.to_string())
    }

    /// VM 100 has been seen to hold `w`, and VM 101 asks for it.
    async fn contested() -> Fixture {
        let fixture = Fixture::start("PROXMOX --release --kubeconfig @/kube", |world| {
            world.add(100, "w", 1).0["node"] = "pve2".into();
            world.add(101, "w", 2);
        });
        let fixture = fixture.await;
        fixture.look_up(2).await.unwrap();
        assert!(fixture.release(2).await.contains("still exists"));
        fixture
    }
}

#[tokio::test]
async fn a_vm_is_found_in_either_byte_order_and_templates_and_containers_are_not() {
    let fixture = Fixture::start("PROXMOX", |world| {
        world.add(100, "template", 1).1["template"] = 1.into();
        world.add(101, "container", 2).0["type"] = "lxc".into();
        world.add(102, "w", 3);
    });
    let fixture = fixture.await;
    assert_eq!(fixture.look_up(3).await.unwrap(), "w");
    assert_eq!(fixture.names.look_up(&guest("03000000-0B0A-0D4C-8000-0123456789AB")).await.unwrap(), "w");
    assert!(matches!(
        (fixture.look_up(1).await, fixture.look_up(2).await),
        (Err(Refusal::Unknown(_)), Err(Refusal::Unknown(_)))
    ));
    assert!(fixture.release(3).await.contains("release is off"));

    fixture.world().guests.get_mut(&102).unwrap().1["name"] = "renamed".into();
    assert_eq!(fixture.look_up(3).await.unwrap(), "renamed");
    fixture.world().add(103, "restored", 3);
    assert!(matches!(fixture.look_up(3).await, Err(Refusal::Denied(_))));
}

#[tokio::test]
async fn among_thousands_a_fresh_clone_and_a_crowd_of_strangers_cost_a_few_requests() {
    let fixture =
        Fixture::start("PROXMOX", |world| (1000..3000).for_each(|id| _ = world.add(id, "old", id))).await;
    fixture.look_up(1000).await.unwrap();
    let before = fixture.server.requests().len();
    fixture.world().add(5000, "fresh", 7).0 =
        json!({"vmid": 5000, "type": "qemu", "node": "pve1", "status": "unknown"});
    let (fresh, strangers) =
        tokio::join!(fixture.look_up(7), join_all((9000..9500).map(|it| fixture.look_up(it))));
    assert_eq!(fresh.unwrap(), "fresh");
    assert!(strangers.iter().all(|answer| matches!(answer, Err(Refusal::Unknown(_)))));
    let cost = fixture.server.requests().len() - before;
    assert!(cost <= 20, "{cost} requests");
}

#[tokio::test]
async fn a_holder_on_a_node_that_is_down_or_out_of_the_tokens_sight_is_not_gone() {
    let fixture = Fixture::contested().await;
    fixture.world().is_pve2_offline = true;
    assert!(fixture.release(2).await.contains("still exists"));
    assert!(matches!(fixture.look_up(9).await, Err(Refusal::Unavailable(_))));
    fixture.world().hidden = Some(100);
    assert!(fixture.release(2).await.contains("hidden"));
    fixture.world().guests.remove(&100);
    assert_eq!(fixture.release(2).await, "w");
}

#[tokio::test]
async fn a_holder_whose_id_has_gone_to_a_new_vm_is_gone() {
    let fixture = Fixture::contested().await;
    fixture.world().guests.remove(&101);
    fixture.world().add(100, "w", 3).0["node"] = "pve2".into();
    fixture.world().guests.get_mut(&100).unwrap().0["uptime"] = 5.into();
    assert_eq!(fixture.release(3).await, "w");
}

#[tokio::test]
async fn the_clusters_token_is_read_anew_and_only_the_names_own_objects_are_addressed() {
    let fixture = Fixture::start("--release-after 1h --kubeconfig @/kube", |_| {}).await;
    std::fs::write(fixture.folder.path().join("bearer"), "two\n").unwrap();
    assert!(fixture.release(2).await.contains("out of use for 1h"));
    let requests = fixture.server.requests().into_iter();
    let paths: Vec<_> =
        requests.filter(|it| it.authorization.as_deref() == Some("Bearer two")).map(|it| it.path).collect();
    let secret = |program| {
        format!(
            "/api/v1/namespaces/kube-system/secrets/w.node-password.{program}?dryRun=All&propagationPolicy=Orphan"
        )
    };
    assert_eq!(paths, ["/api/v1/nodes/w".to_owned(), secret("k3s"), secret("rke2")]);
}

#[tokio::test]
async fn deletes_name_what_was_judged_and_stop_if_the_node_has_changed() {
    let fixture = Fixture::contested().await;
    let deletes = || -> Vec<Value> {
        let real = fixture
            .server
            .requests()
            .into_iter()
            .filter(|it| it.method == "DELETE" && !it.path.contains("dryRun"));
        real.map(|it| serde_json::from_str::<Value>(&it.body).unwrap()["preconditions"].take()).collect()
    };
    let node = json!({"uid": "u", "resourceVersion": "7"});
    fixture.world().guests.remove(&100);
    fixture.world().has_secret = true;
    fixture.world().node_changes = true;
    assert!(fixture.release(2).await.contains("changed while it was being judged"));
    assert_eq!(deletes(), std::slice::from_ref(&node));
    fixture.world().node_changes = false;
    assert_eq!(fixture.release(2).await, "w");
    assert_eq!(deletes()[1..], [node, json!({"uid": "s"})]);
}

#[tokio::test]
async fn a_container_may_take_the_holders_id_and_a_name_that_nothing_holds_is_not_released() {
    let fixture = Fixture::contested().await;
    fixture.world().add(100, "container", 5).0["type"] = "lxc".into();
    assert_eq!(fixture.release(2).await, "w");
    fixture.world().has_lost_node = true;
    assert!(fixture.release(2).await.contains("nothing holds"));
}
