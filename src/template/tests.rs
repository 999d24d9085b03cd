use super::hazards::Kind;
use super::seal::Outcome;
use super::*;

use crate::lifecycle::identity::MachineIdentity;
use crate::state::machine_id;
use crate::state::notes::{self, HELD_UNIT};
use crate::state::seal::{self as record, Seal};

use crate::config::Distribution;
use crate::facts::Cache;
use crate::faults::Code;
use crate::host::fake::Scratch;
use crate::kube::fake::Authority;
use crate::platform;
use crate::state::saved::Saved;

const UUID_FILE: &str = "/sys/class/dmi/id/product_uuid";
const PARENT: &str = "00112233-4455-6677-8899-aabbccddeeff";
const CLONE: &str = "ff112233-4455-6677-8899-aabbccddeeff";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const KUBELET_LINK: &str = "/etc/systemd/system/multi-user.target.wants/kubelet.service";

/// A kubeadm worker's disk with joinagent set up, before any join.
async fn image() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("/etc/hostname", "golden.lan\n");
    scratch.write("/etc/machine-id", "the-templates\n");
    scratch.write("/var/lib/dbus/machine-id", "the-templates\n");
    scratch.host.files.symlink("/lib/systemd/system/kubelet.service", KUBELET_LINK).unwrap();
    ["kubeadm", "kubelet", "containerd", "qemu-ga"].iter().for_each(|name| scratch.program(name, ""));
    scratch.program("systemctl", "echo \"$@\" >>systemctl-calls");
    scratch.write("/download", "the program");
    setup::install(&scratch.host, &scratch.host.files.locate("/download"), None).await.unwrap();
    scratch
}

async fn booted() -> Scratch {
    let scratch = image().await;
    scratch.host.files.create_dir("/run/systemd/system", 0o755).unwrap();
    scratch.write(UUID_FILE, PARENT);
    scratch.write("/proc/sys/kernel/hostname", "golden");
    for unit in units::of_distributions(&scratch.host.files).iter().map(String::as_str).chain([units::AGENT])
    {
        scratch.unit(unit, "inactive", "enabled");
    }
    scratch
}

fn give_credentials(scratch: &Scratch, name: &str) {
    let authority = Authority::new("ca", None);
    let own = authority.issue(&format!("system:node:{name}"));
    scratch.write("/etc/kubernetes/pki/ca.crt", &authority.pem());
    scratch.write("/var/lib/kubelet/pki/client.pem", &(own.certificate.pem() + &own.key.serialize_pem()));
    let cluster = "{server: 'https://127.0.0.1:1', certificate-authority: /etc/kubernetes/pki/ca.crt}";
    let user =
        "{client-certificate: /var/lib/kubelet/pki/client.pem, client-key: /var/lib/kubelet/pki/client.pem}";
    scratch.write(KUBECONFIG, &format!("{{clusters: [{{cluster: {cluster}}}], users: [{{user: {user}}}]}}"));
}

fn kinds(scratch: &Scratch) -> Vec<Kind> {
    hazards::find(&scratch.host.files).unwrap().iter().map(|hazard| hazard.kind).collect()
}

#[tokio::test]
async fn sealing_an_image_cures_its_hazards_and_can_be_undone() {
    let scratch = image().await;
    let files = &scratch.host.files;
    scratch.write("/etc/rancher/node/password", "baked");
    scratch.write("/var/lib/joinagent/backups/etc/hosts.1", "");
    scratch.write("/var/lib/joinagent/reports/queue", "");
    assert_eq!(kinds(&scratch), [Kind::NodeCredentials, Kind::MachineId, Kind::UnitEnabled]);
    for _ in 0..2 {
        assert!(matches!(seal::seal(&scratch.host, false).await, Ok(Outcome::Changed(_))));
        assert_eq!(kinds(&scratch), []);
    }
    assert_eq!(files.list("/var/lib/joinagent"), [record::PATH]);
    assert_eq!((scratch.read("/etc/machine-id").as_str(), files.exists("/run")), ("", false));
    assert_eq!(Vec::from_iter(Seal::load(files).unwrap().unwrap().names), ["golden", "golden.lan"]);

    assert!(matches!(seal::undo(&scratch.host).await, Ok(Outcome::Changed(_))));
    assert_eq!(scratch.read("/etc/machine-id"), "the-templates\n");
    assert_eq!(
        files.entry(KUBELET_LINK).read_link().unwrap().as_os_str(),
        "/lib/systemd/system/kubelet.service"
    );
    assert!(matches!(seal::undo(&scratch.host).await, Ok(Outcome::IsNotSealed)));
}

#[tokio::test]
async fn a_joined_node_is_sealed_only_by_force_and_a_control_plane_never() {
    let scratch = booted().await;
    give_credentials(&scratch, "worker-1");
    [units::AGENT, "kubelet.service"].iter().for_each(|unit| scratch.unit(unit, "active", "enabled"));
    assert!(matches!(seal::seal(&scratch.host, false).await, Err(TemplateError::Joined(_))));
    scratch.write("/etc/kubernetes/pki/ca.key", "");
    assert!(matches!(seal::seal(&scratch.host, true).await, Err(TemplateError::ControlPlane(_))));
    assert!(scratch.requests().is_empty() && scratch.host.files.exists(KUBECONFIG));

    scratch.host.files.remove("/etc/kubernetes/pki/ca.key").unwrap();
    seal::seal(&scratch.host, true).await.unwrap();
    assert_eq!(scratch.requests(), ["Stop joinagent.service", "Stop kubelet.service"]);
    assert_eq!(kinds(&scratch), []);
}

#[tokio::test]
async fn a_seal_that_finds_the_lock_busy_leaves_the_daemon_running() {
    let scratch = booted().await;
    scratch.unit(units::AGENT, "active", "enabled");
    let _other = crate::host::lock::only_daemon(&scratch.host.files).unwrap();
    assert!(matches!(seal::seal(&scratch.host, false).await, Err(TemplateError::Busy)));
    assert!(scratch.fake.units.borrow()[units::AGENT].is_active());
}

#[tokio::test]
async fn on_a_clone_neither_seal_nor_undo_does_anything() {
    let scratch = booted().await;
    seal::seal(&scratch.host, false).await.unwrap();
    scratch.write(UUID_FILE, CLONE);
    scratch.write("/etc/machine-id", "the-clones\n");
    give_credentials(&scratch, "worker-1");
    assert!(matches!(seal::seal(&scratch.host, false).await, Ok(Outcome::IsClone)));
    assert!(matches!(seal::undo(&scratch.host).await, Ok(Outcome::IsClone)));
    assert_eq!(kinds(&scratch), [Kind::NodeCredentials, Kind::MachineId]);
    seal::seal(&scratch.host, true).await.unwrap();
    assert!(Seal::load(&scratch.host.files).unwrap().unwrap().is_template(&scratch.host.files));
}

#[tokio::test]
async fn each_hazard_is_found_and_no_look_alike() {
    let (config, user_data) = ("/etc/joinagent/config.yaml", "/var/lib/cloud/instance/cloud-config.txt");
    let k3s_bootstrap = format!(
        "cluster: {{distribution: kubeadm, token: 'K10{}::abcdef.0123456789abcdef'}}",
        "a".repeat(64)
    );
    for (path, text, expected) in [
        (user_data, "hostname: golden\nruncmd: [reboot]", Some(Kind::FixedName)),
        (user_data, "hostname: golden\nmanage_etc_hosts: true\nfqdn: golden.lan", None),
        ("/etc/cloud/cloud.cfg.d/name.cfg", "hostname: golden", Some(Kind::FixedName)),
        ("/var/lib/cloud/seed/nocloud/meta-data", "local-hostname: golden", Some(Kind::FixedName)),
        (config, "node: {name: golden}", Some(Kind::FixedName)),
        ("/etc/cloud/cloud.cfg.d/keep.cfg", "preserve_hostname: yes", Some(Kind::PreserveHostname)),
        ("/etc/cloud/cloud.cfg", "preserve_hostname: 1", Some(Kind::PreserveHostname)),
        ("/etc/cloud/cloud.cfg", "preserve_hostname: false", None),
        (config, "cluster: {token: abcdef.0123456789abcdef}", Some(Kind::TokenExpires)),
        (config, &k3s_bootstrap, Some(Kind::TokenExpires)),
        (config, "cluster: {token_file: /token}", Some(Kind::TokenExpires)),
        (config, "cluster: {token: a-lasting-password}", None),
        (config, "cluster: {distribution: k3s}", Some(Kind::ProgramMissing)),
        (config, "{cluster: {distribution: k3s}, install: {version: server}}", None),
        (config, "clutser: {}", Some(Kind::ConfigInvalid)),
        ("/etc/sysconfig/qemu-ga", "BLOCK_RPCS=guest-file-read", Some(Kind::GuestAgent)),
        ("/usr/bin/qemu-ga", "", Some(Kind::GuestAgent)),
        ("/usr/bin/containerd", "", Some(Kind::ProgramMissing)),
        ("/etc/systemd/system/sysinit.target.wants", "", Some(Kind::AgentDisabled)),
    ] {
        let scratch = image().await;
        seal::seal(&scratch.host, false).await.unwrap();
        scratch.write("/token", "abcdef.0123456789abcdef\r\n");
        if text.is_empty() {
            scratch.host.files.remove(path).unwrap()
        } else {
            scratch.write(path, text)
        }
        assert_eq!(kinds(&scratch), Vec::from_iter(expected), "{path}: {text}");
        assert!(!format!("{:?}", hazards::find(&scratch.host.files)).contains("0123456789abcdef"));
    }
}

#[tokio::test]
async fn an_installers_word_that_cloud_init_has_no_source_is_a_hazard_until_its_remedy_is_followed() {
    let (scratch, path) = (image().await, "/etc/cloud/cloud.cfg.d/99-installer.cfg");
    seal::seal(&scratch.host, false).await.unwrap();
    scratch.write("/etc/cloud/cloud.cfg.d/90_dpkg.cfg", "datasource_list: [NoCloud, None]");
    scratch.write(path, "datasource:\n  None: {}\ndatasource_list:\n- None\n");
    let found = hazards::find(&scratch.host.files).unwrap();
    assert!(matches!(&found[..], [it] if it.remedy.ends_with(&format!("rm {path}"))), "{found:?}");
    scratch.host.files.remove(path).unwrap();
    assert_eq!(kinds(&scratch), []);
}

#[tokio::test]
async fn setup_points_the_units_at_the_program_and_leaves_a_package_alone() {
    let scratch = booted().await;
    let (host, source) = (&scratch.host, scratch.host.files.locate("/download"));
    assert_eq!(
        (scratch.read("/opt/bin/joinagent").as_str(), scratch.mode("/opt/bin/joinagent")),
        ("the program", 0o755)
    );
    assert!(
        scratch
            .read("/etc/systemd/system/sysinit.target.wants/joinagent-early.service")
            .contains("ExecStart=/opt/bin/joinagent early")
    );
    scratch.unit(units::AGENT, "active", "enabled");
    let restarts = || scratch.requests().iter().filter(|it| it.starts_with("Restart")).count();
    setup::install(host, &source, None).await.unwrap();
    assert_eq!(restarts(), 0);
    scratch.write("/download", "a newer program");
    setup::install(host, &source, None).await.unwrap();
    assert_eq!(restarts(), 1);

    assert!(matches!(
        setup::install(host, &source, Some("/opt/a b%n")).await,
        Err(TemplateError::OddPath(_))
    ));
    host.files.remove("/etc/systemd/system/joinagent.service").unwrap();
    host.files.symlink("/dev/null", "/etc/systemd/system/joinagent.service").unwrap();
    assert!(matches!(setup::install(host, &source, None).await, Err(TemplateError::Masked(_))));
    scratch.write("/usr/lib/systemd/system/joinagent.service", "");
    assert!(matches!(setup::install(host, &source, None).await, Err(TemplateError::Packaged(_))));
}

#[tokio::test]
async fn a_clone_of_a_node_is_held_at_every_boot_and_gets_one_new_machine_id() {
    // The parent was joined by joinagent, by hand, or by joinagent and then anew by hand.
    for saved_name in [Some("parent"), None, Some("an-earlier-name")] {
        let scratch = booted().await;
        let files = &scratch.host.files;
        give_credentials(&scratch, "parent");
        if let Some(name) = saved_name {
            Saved::adopted(files, platform::identity(files), Distribution::Kubeadm, name)
                .store(files)
                .unwrap();
        }
        assert!(early::run(files).await.unwrap().is_empty());

        scratch.write(UUID_FILE, CLONE);
        for repairs in [vec![Code::MachineIdCloned], vec![]] {
            early::run(files).await.unwrap();
            assert_eq!(files.peek(HELD_UNIT).as_deref(), Some("kubelet.service"));
            assert_eq!(
                notes::take_early_repairs(files).iter().map(|it| it.code).collect::<Vec<_>>(),
                repairs
            );
            files.remove(HELD_UNIT).unwrap();
        }
        assert_eq!(
            scratch.read("/systemctl-calls"),
            "daemon-reload\n--no-block restart systemd-journald.service\ndaemon-reload\n"
        );
        assert_eq!(machine_id::current(files).unwrap().len(), 32);
        assert_eq!(scratch.read("/var/lib/dbus/machine-id"), scratch.read("/etc/machine-id"));

        give_credentials(&scratch, "joined-here-by-hand");
        assert!(early::run(files).await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn the_early_unit_changes_nothing_when_told_not_to_or_in_doubt() {
    for (path, text) in [
        ("/etc/joinagent/config.yaml", "repairs: {machine-id-cloned: false}"),
        ("/etc/joinagent/config.yaml", "repairs: {"),
        ("/var/lib/joinagent/state.json", "{"),
        ("/var/lib/etcd/member", ""),
    ] {
        let scratch = booted().await;
        early::run(&scratch.host.files).await.unwrap();
        scratch.write(UUID_FILE, CLONE);
        scratch.write(path, text);
        let _ = early::run(&scratch.host.files).await;
        assert_eq!(scratch.read("/etc/machine-id"), "the-templates\n", "{path}: {text}");
    }
}

#[tokio::test]
async fn a_clone_that_was_joined_by_hand_after_its_first_boot_is_not_held() {
    let scratch = booted().await;
    scratch.write("/etc/joinagent/config.yaml", "repairs: {machine-id-cloned: false}");
    early::run(&scratch.host.files).await.unwrap();
    scratch.write(UUID_FILE, CLONE);
    early::run(&scratch.host.files).await.unwrap();
    give_credentials(&scratch, "its-own");
    assert!(early::run(&scratch.host.files).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_chroot_with_the_builders_run_is_an_image() {
    let scratch = booted().await;
    scratch.write("/proc/1/root/another-root", "");
    scratch.unit("kubelet.service", "active", "enabled");
    let server_link = "/etc/systemd/system/multi-user.target.wants/k3s.service";
    scratch.host.files.symlink("/etc/systemd/system/k3s.service", server_link).unwrap();
    let named_link = "/etc/systemd/system/multi-user.target.wants/k3s-worker.service";
    scratch.write("/etc/systemd/system/k3s-worker.service", "ExecStart=/usr/local/bin/k3s agent");
    scratch.host.files.symlink("/etc/systemd/system/k3s-worker.service", named_link).unwrap();
    seal::seal(&scratch.host, false).await.unwrap();
    assert!(
        scratch.requests().is_empty()
            && [server_link, named_link].iter().all(|it| !scratch.host.files.has_entry(it))
    );
    assert!(!Seal::load(&scratch.host.files).unwrap().unwrap().is_template(&scratch.host.files));
}

#[tokio::test]
async fn without_a_uuid_the_early_unit_waits_for_the_nic() {
    let scratch = booted().await;
    let files = &scratch.host.files;
    let plug = |mac: &str| {
        for (name, text) in [("device", ""), ("addr_assign_type", "0"), ("address", mac)] {
            scratch.write(&format!("/sys/class/net/eth0/{name}"), text);
        }
    };
    files.remove(UUID_FILE).unwrap();
    plug("52:54:00:00:00:01");
    give_credentials(&scratch, "parent");
    early::run(files).await.unwrap();
    files.remove("/sys/class/net/eth0").unwrap();
    let (result, ()) = tokio::join!(biased; early::run(files), async { plug("52:54:00:00:00:02") });
    assert!(result.is_ok() && files.peek(HELD_UNIT).is_some());
}

#[test]
fn a_machine_id_record_of_format_1_opens_whole() {
    let scratch = Scratch::new();
    let files = &scratch.host.files;
    let stored = include_str!("../../tests/fixtures/machine-id-format-1.json");
    scratch.write("/var/lib/joinagent/machine-id.json", stored);
    scratch.write(UUID_FILE, CLONE);
    scratch.write("/etc/machine-id", "5f0c1d2e3a4b4c5d8e6f708192a3b4c5\n");
    let macs = vec!["52:54:00:00:00:01".to_owned(), "52:54:00:00:00:02".to_owned()];
    let first = MachineIdentity::new(Some("0a1b2c3d-1111-4222-8333-444455556666"), macs);
    let last = MachineIdentity::new(
        Some("0a1b2c3d-1111-4222-8333-777777777777"),
        vec!["52:54:00:00:00:03".to_owned()],
    );
    assert_eq!(machine_id::copied_from(files), Some(first));
    assert_eq!(machine_id::other_machine_of_last_boot(files), Some(last));
}

fn install_large(scratch: &Scratch, name: &str) {
    scratch.program(name, "echo >>runs; echo v1.34.3; exit");
    let path = scratch.host.files.locate(&format!("/usr/bin/{name}"));
    assert!(std::process::Command::new("truncate").arg("--size=2M").arg(path).status().unwrap().success());
}

#[tokio::test]
async fn a_wrappers_version_is_not_noted() {
    let scratch = booted().await;
    scratch.program("kubelet", "echo v1.34.3");
    seal::seal(&scratch.host, false).await.unwrap();
    assert!(Seal::load(&scratch.host.files).unwrap().unwrap().versions.is_empty());
}

#[tokio::test]
async fn a_clone_knows_the_versions_of_unchanged_programs_without_running_them() {
    let scratch = booted().await;
    ["kubelet", "kubeadm"].iter().for_each(|name| install_large(&scratch, name));
    seal::seal(&scratch.host, false).await.unwrap();
    scratch.write("/runs", "");
    scratch.program("kubeadm", "echo >>runs; echo v1.35.10");
    let mut facts = scratch.facts(Distribution::Kubeadm, "");
    facts.cache = Cache::new(None, Seal::load(&scratch.host.files).unwrap().unwrap().versions);
    for (name, version, runs) in [("kubelet", "1.34.3", 0), ("kubeadm", "1.35.10", 1)] {
        assert_eq!(facts.version_of(name).await.unwrap().to_string(), version);
        assert_eq!(scratch.read("/runs").len(), runs);
    }
}

#[tokio::test]
async fn sealing_a_mounted_image_runs_none_of_its_programs() {
    let scratch = image().await;
    install_large(&scratch, "kubelet");
    seal::seal(&scratch.host, false).await.unwrap();
    assert!(!scratch.host.files.exists("/runs"));
}
