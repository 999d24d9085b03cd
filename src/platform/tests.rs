//! The sources on a scratch root. A directory stands in for the drive, and a script for VMware's tool.

use std::time::Duration;

use serde_json::json;

use super::config_files::Layers;
use super::gather::{Circumstances, GUESTINFO_LAYER, Gathered, PRIVATE_DIR, gather};
use super::user_data::tests::{base64, gzip};
use super::*;
use crate::faults::Code;
use crate::host::fake::Scratch;
use crate::host::vmware::install_stand_in;

const USER_DATA: &str = "/dev/disk/by-label/cidata/user-data";
const TOKEN: &str = "/etc/joinagent/token";
const UUID: &str = "/sys/class/dmi/id/product_uuid";
const ALONE: Circumstances = Circumstances { has_cloud_init: false, is_joined: false };

fn user_data(name: &str, token: &str) -> String {
    format!(
        "#cloud-config\n{}",
        json!({"hostname": name, "write_files": [{"path": TOKEN, "content": token}]})
    )
}

fn found(scratch: &Scratch) -> Vec<String> {
    names(&scratch.host.files).into_iter().map(|it| it.name).collect()
}

async fn boot(scratch: &Scratch) -> Gathered {
    scratch.host.files.remove("/run/joinagent").unwrap();
    gather(&scratch.host.files, ALONE).await
}

#[tokio::test]
async fn an_edit_outlives_a_reboot_but_not_new_user_data_or_cloning() {
    let scratch = Scratch::new();
    scratch.write(UUID, "0a1b2c3d-1111-4222-8333-444455556666");
    scratch.write(USER_DATA, &user_data("vm-1.example.com", "first"));
    assert!(boot(&scratch).await.is_new);
    assert_eq!(
        (found(&scratch), scratch.read(TOKEN), scratch.mode(TOKEN)),
        (vec!["vm-1".into()], "first".into(), 0o600)
    );
    assert!(!gather(&scratch.host.files, ALONE).await.is_new);

    scratch.write(TOKEN, "edited");
    scratch.write(USER_DATA, &user_data("renamed", "first"));
    boot(&scratch).await;
    assert_eq!(scratch.read(TOKEN), "edited");

    scratch.write(USER_DATA, &user_data("renamed", "second"));
    boot(&scratch).await;
    assert_eq!(scratch.read(TOKEN), "second");
    assert_eq!(scratch.read("/var/lib/joinagent/backups/etc/joinagent/token.1"), "edited");

    scratch.write(TOKEN, "the parent's");
    scratch.write(UUID, "0a1b2c3d-1111-4222-8333-777777777777");
    boot(&scratch).await;
    assert_eq!(scratch.read(TOKEN), "second");
}

#[tokio::test]
async fn text_is_appended_once_and_no_link_is_followed() {
    let scratch = Scratch::new();
    scratch.write("/etc/joinagent/list", "old ");
    scratch.write("/etc/shadow", "untouched");
    scratch.host.files.symlink("/etc", "/etc/joinagent/up").unwrap();
    scratch.host.files.symlink("../shadow", "/etc/joinagent/link").unwrap();
    let entries = ["list", "up/shadow", "link"]
        .map(|name| json!({"path": format!("/etc/joinagent/{name}"), "content": "new", "append": true}));
    scratch.write(USER_DATA, &format!("#cloud-config\n{}", json!({"write_files": entries})));
    for _ in 0..2 {
        assert_eq!(boot(&scratch).await.warnings.len(), 2);
        assert_eq!(
            [scratch.read("/etc/joinagent/list"), scratch.read("/etc/shadow")],
            ["old new", "untouched"]
        );
        scratch.host.files.remove("/var/lib/joinagent").unwrap();
    }
}

#[tokio::test]
async fn a_path_that_repeats_our_directory_is_no_link() {
    let (scratch, path) = (Scratch::new(), "/etc/joinagent/etc/joinagent/token");
    scratch.write(USER_DATA, &user_data("vm-1", "first").replace(TOKEN, path));
    assert!(boot(&scratch).await.warnings.is_empty());
    assert_eq!(scratch.read(path), "first");
}

#[tokio::test]
async fn a_config_drive_has_its_vendor_data_in_any_of_four_forms() {
    let vendor = user_data("vendor", "shared");
    let wrapped = [json!(vendor), json!([vendor]), json!({"cloud-init": vendor})].map(|it| it.to_string());
    for form in wrapped.iter().chain([&vendor]) {
        let scratch = Scratch::new();
        let put = |name: &str, text: &str| {
            scratch.write(&format!("/dev/disk/by-label/config-2/openstack/latest/{name}"), text)
        };
        put("meta_data.json", r#"{"uuid": "1", "hostname": "meta.novalocal"}"#);
        put("user_data", "#cloud-config\nhostname: user");
        put("vendor_data.json", form);
        boot(&scratch).await;
        assert_eq!(found(&scratch), ["meta", "user", "vendor"]);
        assert_eq!(scratch.read(TOKEN), "shared");
        put("user_data", "#cloud-config\nvendor_data: {enabled: false}");
        boot(&scratch).await;
        assert_eq!(found(&scratch), ["meta"]);
    }
}

#[tokio::test]
async fn the_drive_is_left_to_a_cloud_init_that_runs() {
    let scratch = Scratch::new();
    scratch.write(USER_DATA, &user_data("vm-1", "first"));
    scratch.write("/run/cloud-init/disabled", "");
    assert!(!cloud_init::is_in_use(&scratch.host).await);
    scratch.fake.units.borrow_mut().entry("cloud-config.target".to_owned()).or_default().has_job = true;
    let has_cloud_init = cloud_init::is_in_use(&scratch.host).await;
    gather(&scratch.host.files, Circumstances { has_cloud_init, ..ALONE }).await;
    assert!(found(&scratch).is_empty() && !scratch.host.files.exists(TOKEN));
}

#[tokio::test]
async fn a_failure_is_tried_again_only_on_request() {
    let scratch = Scratch::new();
    scratch.write(USER_DATA, "#cloud-config\nwrite_files: [{path: /etc/joinagent/a");
    let fault = boot(&scratch).await.failure.unwrap();
    assert_eq!(fault.code, Code::ConfigInvalid);
    assert!(fault.summary.starts_with("the cloud-init drive: user-data: it is not valid YAML"));
    scratch.write(USER_DATA, &user_data("vm-1", "first"));
    let as_guard = Circumstances { is_joined: true, ..ALONE };
    assert_eq!(gather(&scratch.host.files, as_guard).await.failure, Some(fault));
    assert_eq!(gather(&scratch.host.files, ALONE).await.failure, None);
}

#[tokio::test]
async fn a_drive_is_waited_for_only_while_udev_is_busy() {
    let scratch = Scratch::new();
    let files = &scratch.host.files;
    drive::wait(files, Duration::MAX).await;
    scratch.write("/run/udev/queue", "");
    drive::wait(files, Duration::ZERO).await;
    let appear = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        scratch.write(USER_DATA, "");
    };
    let seen = async {
        drive::wait(files, Duration::MAX).await;
        drive::device(files)
    };
    assert!(tokio::join!(seen, appear).0.is_some());
}

#[tokio::test]
async fn guestinfo_is_asked_once_and_its_files_are_left_to_cloud_init() {
    for has_cloud_init in [false, true] {
        let scratch = Scratch::new();
        install_stand_in(&scratch, "vmware-rpctool");
        scratch.write("/sys/class/dmi/id/product_serial", "ds=nocloud;h=serial;i=1");
        scratch.write("/guestinfo/metadata", r#"{"local-hostname": "meta"}"#);
        scratch.write("/guestinfo/userdata", &base64(gzip(user_data("user", "first").as_bytes())));
        scratch.write("/guestinfo/userdata.encoding", "gzip+base64\n");
        scratch.write("/guestinfo/vendordata", "---");
        for _ in 0..2 {
            let gathered = gather(&scratch.host.files, Circumstances { has_cloud_init, ..ALONE }).await;
            assert_eq!((gathered.failure, scratch.read("/guestinfo.calls").lines().count()), (None, 6));
        }
        assert_eq!(found(&scratch), ["serial", "meta", "user"]);
        assert_eq!(scratch.host.files.exists(TOKEN), !has_cloud_init);
    }
}

#[tokio::test]
async fn the_platforms_layers_stand_between_etc_and_run() {
    let scratch = Scratch::new();
    install_stand_in(&scratch, "vmtoolsd");
    let labels = |value: &str, keys: &str| {
        let labels: serde_json::Map<_, _> = keys.chars().map(|key| (key.to_string(), json!(value))).collect();
        json!({"cluster": {"server": value}, "node": {"labels": labels}}).to_string()
    };
    scratch.write("/etc/joinagent/config.yml", "cluster: {token: displaced-token}");
    scratch.write("/etc/joinagent/config.d/z.json", &labels("etc", "abcd"));
    scratch.write("/run/credentials/@system/joinagent.config", &labels("credential", "bcd"));
    scratch.write("/run/credentials/@system/joinagent.token", "a-credential-token");
    scratch.write("/guestinfo/joinagent.config", &base64(labels("guestinfo", "cd")));
    scratch.write("/guestinfo/joinagent.config.encoding", "base64");
    boot(&scratch).await;
    scratch.write("/run/joinagent/config.d/a.yaml", &labels("run", "d"));
    let shown = Layers::All.merge(&scratch.host.files).unwrap().settings.shown();
    assert_eq!(shown["node"]["labels"], json!({"a": "etc", "b": "credential", "c": "guestinfo", "d": "run"}));
    let token_file = "/run/credentials/@system/joinagent.token";
    assert_eq!(shown["cluster"], json!({"server": "https://run:6443", "token_file": token_file}));
    assert_eq!((scratch.mode(PRIVATE_DIR), scratch.mode(GUESTINFO_LAYER)), (0o700, 0o600));
}

#[tokio::test]
async fn a_joined_node_that_loses_cloud_init_keeps_its_files_until_the_user_data_changes() {
    let scratch = Scratch::new();
    scratch.write(TOKEN, "rotated");
    scratch.write("/var/lib/cloud/instance/boot-finished", "");
    for (token, expected) in [("first", "rotated"), ("first", "rotated"), ("second", "second")] {
        scratch.write(USER_DATA, &user_data("vm-1", token));
        scratch.host.files.remove("/run/joinagent").unwrap();
        gather(&scratch.host.files, Circumstances { is_joined: true, ..ALONE }).await;
        assert_eq!(scratch.read(TOKEN), expected);
    }
}

#[test]
fn join_arguments_of_format_1_open_whole() {
    let scratch = Scratch::new();
    scratch.write("/var/lib/joinagent/join.json", include_str!("../../tests/fixtures/join-format-1.json"));
    let expected = format!(
        "
cluster:
  distribution: kubeadm
  server: https://192.0.2.10:6443
  token: stored.0000111122223333
  ca_hashes: ['sha256:{}']
  extra_config: {{nodeRegistration: {{criSocket: 'unix:///run/crio/crio.sock'}}}}
node: {{name: worker-1}}
",
        "ab".repeat(32)
    );
    assert_eq!(Layers::All.merge(&scratch.host.files).unwrap().settings, crate::config::settings(&expected));
}
