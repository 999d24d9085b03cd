//! The probe and the install, against real TLS servers on loopback.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::changes::Applier;
use crate::checks::testing::check;
use crate::config::Distribution;
use crate::distro::ServerFacts;

use crate::faults::{Code, Fault};
use crate::host::fake::Scratch;
use crate::kube::fake::{Authority, Leaf, Server, sha256};
use crate::lifecycle::Outcome;

const PASSWORD: &str = "supervisor-password";

struct Supervisor {
    server: Server,
}

impl Supervisor {
    async fn start(authority: &Authority, leaf: &Leaf, bundle: String, advertised: &[&str]) -> Supervisor {
        let controller = authority.issue("controller");
        let controller = controller.certificate.pem() + &controller.key.serialize_pem();
        let (login, advertised) =
            (format!("Basic {}", BASE64_STANDARD.encode(format!("node:{PASSWORD}"))), json!(advertised));
        let server = Server::start(leaf, move |request| match request.path.as_str() {
            "/cacerts" => (200, bundle.clone()),
            "/version" => (200, json!({"gitVersion": "v1.33.4+k3s1"}).to_string()),
            _ if request.authorization.as_ref() != Some(&login) => (401, "not authorized".to_owned()),
            path if path.ends_with("/config") => {
                let ranges = json!([{"IP": "10.42.0.0", "Mask": "//8AAA=="}]);
                (200, json!({"HTTPSPort": 6443, "SupervisorPort": 6443, "FlannelBackend": "vxlan", "ClusterIPRanges": ranges}).to_string())
            }
            path if path.ends_with("/apiservers") => (200, advertised.to_string()),
            path if path.ends_with("-controller.crt") => (200, controller.clone()),
            _ => (200, "ok".to_owned()),
        });
        Supervisor { server: server.await }
    }

    async fn probe_as(&self, distribution: Distribution, token: &str) -> Result<ServerFacts, Fault> {
        let scratch = Scratch::new();
        // The certificate has no such name, which k3s does not mind.
        scratch.write("/etc/hosts", "127.0.0.1 balancer.test\n");
        let config =
            format!("cluster: {{server: 'balancer.test:{}', token: '{token}'}}", self.server.address.port());
        scratch.facts(distribution, &config).server().await.cloned()
    }

    async fn probe(&self, hash: &str) -> Result<ServerFacts, Fault> {
        self.probe_as(Distribution::K3s, &format!("K10{hash}::server:{PASSWORD}")).await
    }
}

async fn simple(leaf: impl Fn(&Authority) -> Leaf, advertised: &[&str]) -> (Supervisor, String) {
    let authority = Authority::new("ca", None);
    (
        Supervisor::start(&authority, &leaf(&authority), authority.pem(), advertised).await,
        sha256(authority.pem()),
    )
}

fn for_loopback(authority: &Authority) -> Leaf {
    authority.issue("127.0.0.1")
}

#[tokio::test]
async fn a_good_server_tells_its_facts_and_no_name_is_claimed() {
    let (supervisor, hash) = simple(for_loopback, &[]).await;
    let told = supervisor.probe(&hash).await.unwrap();
    assert_eq!((told.version.as_deref(), told.tunnel_module), (Some("v1.33.4+k3s1"), Some("vxlan")));
    assert_eq!((told.ranges[0].to_string().as_str(), told.warnings.len()), ("10.42.0.0/16", 0));
    assert!(supervisor.server.requests().iter().all(|request| !request.path.contains("kubelet")));
}

#[tokio::test]
async fn a_wrong_pin_sends_no_token() {
    let (supervisor, _) = simple(for_loopback, &[]).await;
    assert_eq!(supervisor.probe(&"ab".repeat(32)).await.err().unwrap().code, Code::CaMismatch);
    assert!(!supervisor.server.saw_a_credential());
}

#[tokio::test]
async fn a_chain_is_pinned_by_its_root_and_vouches_for_no_stowaway() {
    let (root, stowaway) = (Authority::new("root", None), Authority::new("stowaway", None));
    let issuing = Authority::new("issuing", Some(&root));
    let bundle = issuing.pem() + &stowaway.pem() + &root.pem();
    let honest = Supervisor::start(&issuing, &for_loopback(&issuing), bundle.clone(), &[]).await;
    assert!(honest.probe(&sha256(root.der())).await.is_ok());
    let impostor = Supervisor::start(&stowaway, &for_loopback(&stowaway), bundle, &[]).await;
    assert_eq!(impostor.probe(&sha256(root.der())).await.err().unwrap().code, Code::CaMismatch);
    assert!(!impostor.server.saw_a_credential());
}

#[tokio::test]
async fn a_rotated_ca_is_pinned_by_its_new_root() {
    let (old, new) = (Authority::new("old", None), Authority::new("new", None));
    let issuing = Authority::new("issuing", Some(&new));
    let bundle = issuing.pem() + &new.pem() + &new.cross_signed_by("new", &old) + &old.pem();
    let supervisor = Supervisor::start(&issuing, &for_loopback(&issuing), bundle, &[]).await;
    assert_eq!(supervisor.probe(&sha256(new.der())).await.err(), None);
}

#[tokio::test]
async fn no_remedy_hands_out_the_servers_own_token() {
    let (supervisor, _) = simple(for_loopback, &[]).await;
    let mut faults = supervisor.probe_as(Distribution::K3s, PASSWORD).await.unwrap().warnings;
    for token in ["wrong", "K10cut-short", &format!("K10{}::node:{PASSWORD}", "ab".repeat(32))] {
        faults.push(supervisor.probe_as(Distribution::K3s, token).await.err().unwrap());
    }
    assert!(faults.iter().all(|it| it.commands == ["k3s token create"]), "{faults:#?}");
    assert!(Code::ALL.iter().all(|&code| !Fault::new(code, "").remedy.contains("server/node-token")));
}

#[tokio::test]
async fn a_certificate_is_judged_by_name_and_date() {
    for (name, years, code) in [
        ("balancer.test", 2000..4000, Code::TlsNameMismatch),
        ("127.0.0.1", 2000..2001, Code::CertificateExpired),
        ("127.0.0.1", 3000..4000, Code::ClockSkew),
    ] {
        let (supervisor, hash) =
            simple(|authority| authority.issue_for_years(name, years.clone()), &[]).await;
        assert_eq!(supervisor.probe(&hash).await.err().unwrap().code, code);
        assert!(!supervisor.server.saw_a_credential());
    }
}

#[tokio::test]
async fn a_short_token_works_with_a_warning_and_a_wrong_one_is_rejected() {
    let (supervisor, _) = simple(for_loopback, &[]).await;
    assert_eq!(
        supervisor.probe_as(Distribution::K3s, PASSWORD).await.unwrap().warnings[0].code,
        Code::TokenMalformed
    );
    assert_eq!(
        supervisor.probe_as(Distribution::K3s, "not-the-password").await.err().unwrap().code,
        Code::TokenRejected
    );
    assert_eq!(
        supervisor.probe_as(Distribution::Rke2, PASSWORD).await.err().unwrap().code,
        Code::ServerEndpointWrong
    );
}

#[tokio::test]
async fn one_dead_server_among_several_is_only_a_warning() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let alive = listener.local_addr().unwrap().to_string();
    let (supervisor, hash) = simple(for_loopback, &["127.0.0.1:1", &alive]).await;
    assert_eq!(supervisor.probe(&hash).await.unwrap().warnings[0].code, Code::AdvertisedAddressUnreachable);
    let (supervisor, hash) = simple(for_loopback, &["127.0.0.1:1"]).await;
    assert_eq!(supervisor.probe(&hash).await.err().unwrap().code, Code::AdvertisedAddressUnreachable);
}

async fn install(scratch: &Scratch, listed: String) -> Result<(), Outcome> {
    let authority = Authority::new("releases", None);
    let leaf = for_loopback(&authority);
    let site = Server::start(&leaf, move |request| match request.path.strip_prefix("/v1.33.4%2Bk3s1/") {
        Some(name) if name.starts_with("sha256sum") => (200, format!("{listed}  k3s\n{listed}  k3s-arm64\n")),
        Some(_) => (200, "the program".to_owned()),
        None => (404, String::new()),
    });
    scratch.write("/ca.pem", &authority.pem());
    let config = format!(
        "install: {{version: 1.33.4+k3s1, url: 'https://{}/'}}\nnetwork: {{ca_files: /ca.pem}}",
        site.await.address
    );
    let facts = scratch.facts(Distribution::K3s, &config);
    facts.distro.install(&facts, &Applier::new(&scratch.host)).await
}

#[tokio::test]
async fn a_verified_download_is_installed_with_its_unit() {
    let scratch = Scratch::new();
    install(&scratch, sha256("the program")).await.unwrap();
    assert_eq!((scratch.read("/opt/bin/k3s").as_str(), scratch.mode("/opt/bin/k3s")), ("the program", 0o755));
    assert!(
        scratch.read("/etc/systemd/system/k3s-agent.service").contains("ExecStart=\"/opt/bin/k3s\" agent\n")
    );
    assert_eq!(scratch.requests(), ["reload"]);
}

#[tokio::test]
async fn a_wrong_checksum_leaves_nothing() {
    let scratch = Scratch::new();
    let outcome = install(&scratch, sha256("another program")).await.unwrap_err();
    assert!(
        matches!(outcome, Outcome::Failed(faults) if faults[0].code == Code::InstallFailed && !faults[0].retryable)
    );
    assert!(scratch.host.files.list("/opt/bin").is_empty() && !scratch.host.files.exists("/etc/systemd"));
}

#[tokio::test]
async fn only_credentials_that_a_power_cut_left_empty_are_removed() {
    let scratch = Scratch::new();
    let path = |name| format!("/var/lib/rancher/k3s/agent/{name}");
    for (name, content) in [("client-kubelet.crt", ""), ("client-kubelet.key", "a key"), ("other", "")] {
        scratch.write(&path(name), content);
    }
    super::remove_useless_credentials(&scratch.facts(Distribution::K3s, ""), &Applier::new(&scratch.host))
        .await
        .unwrap();
    assert_eq!(
        scratch.host.files.list("/var/lib/rancher/k3s/agent"),
        ["client-kubelet.key", "other"].map(path)
    );
}

#[tokio::test]
async fn kubelet_fields_that_the_agents_own_flags_would_beat_are_passed_as_flags() {
    let config = "cluster: {server: a}\nnode: {kubelet: {maxPods: 9, readOnlyPort: 1, clusterDNS: [a, b], evictionHard: {memory.available: 1Gi, nodefs.available: 9%}}}";
    let old = [
        "config=/etc/rancher/k3s/joinagent-kubelet.json",
        "cluster-dns=a,b",
        "eviction-hard=memory.available<1Gi,nodefs.available<9%",
        "read-only-port=1",
    ];
    for (version, expected) in [("v1.31.5", &old[..]), ("v1.32.0", &old[3..])] {
        let scratch = Scratch::new();
        scratch.program("k3s", &format!("echo k3s version {version}+k3s1"));
        check("node configuration", &scratch.facts(Distribution::K3s, config)).await;
        let written =
            super::read_yaml(&scratch.host.files, "/etc/rancher/k3s/config.yaml.d/50-joinagent.yaml")
                .unwrap();
        assert_eq!(written["kubelet-arg+"], json!(expected));
    }
}

#[tokio::test]
async fn a_moved_data_directory_comes_with_a_config_yaml_once() {
    let (scratch, path) = (Scratch::new(), "/etc/rancher/k3s/config.yaml");
    let facts = scratch.facts(Distribution::K3s, "cluster: {server: a, extra_config: {data-dir: /srv}}");
    check("node configuration", &facts).await;
    assert!(scratch.host.files.exists(path) && check("node configuration", &facts).await.setup.is_empty());
    scratch.write(path, "debug: true\n");
    check("node configuration", &facts).await;
    assert_eq!(scratch.read(path), "debug: true\n");
}

#[test]
fn the_layout_follows_the_installers_unit_name_and_the_balancers_port() {
    let scratch = Scratch::new();
    let layout =
        |distribution| scratch.facts(distribution, "cluster: {extra_config: {lb-server-port: 7001}}").layout;
    let units = [
        ("k3s-backup.service", "/usr/bin/rsync agent"),
        ("k3s-main.service", "/usr/local/bin/k3s server"),
        ("k3s-worker.service", "/usr/local/bin/k3s \\\n  agent \\\n"),
    ];
    units.iter().for_each(|(name, line)| {
        scratch.write(&format!("/etc/systemd/system/{name}"), &format!("[Service]\nExecStart={line}"))
    });
    assert_eq!(layout(Distribution::K3s).unit, "k3s-worker.service");
    assert_eq!(layout(Distribution::Rke2).ports, [7001, 10010, 10248, 10250, 10256, 7000]);
}

#[tokio::test]
async fn under_a_read_only_usr_rke2_goes_where_its_own_installer_puts_it() {
    let scratch = Scratch::new();
    let facts = scratch.facts(Distribution::Rke2, "install: {version: v1.33.4+rke2r1}");
    let dry = Applier::dry(&scratch.host);
    facts.distro.install(&facts, &dry).await.unwrap();
    assert_eq!(dry.planned()[0].target, "/opt/rke2/bin/rke2");
}
