//! The `config` stage and the platform's sources.

use crate::daemon::context::Context;
use crate::faults::Code;
use crate::host::fake::Scratch;
use crate::lifecycle::Outcome;
use crate::platform::config_files::Layers;

const USER_DATA: &str = "/dev/disk/by-label/CIDATA/user-data";
const CONFIG: &str = "/etc/joinagent/config.yaml";
const CLUSTER: &str = "cluster: {distribution: k3s, server: '127.0.0.1:1', token: a-test-token}";

async fn configure(scratch: &Scratch) -> Result<(), Outcome> {
    Context::for_daemon(&scratch.host, Layers::All).unwrap().configure().await.map(drop)
}

#[tokio::test]
async fn a_drive_configures_a_worker_and_never_a_control_plane() {
    for is_control_plane in [false, true] {
        let scratch = Scratch::new();
        scratch.write(
            USER_DATA,
            &format!("#cloud-config\nwrite_files: [{{path: {CONFIG}, content: {CLUSTER:?}}}]"),
        );
        if is_control_plane {
            scratch.write("/var/lib/rancher/k3s/server/tls/ca.crt", "");
        }
        assert_eq!(configure(&scratch).await.is_ok(), !is_control_plane);
        assert_eq!(scratch.host.files.exists(CONFIG), !is_control_plane);
    }
}

#[tokio::test]
async fn a_broken_drive_holds_up_the_join_until_the_name_is_known_too() {
    let scratch = Scratch::new();
    scratch.host.files.write(USER_DATA, [0x1f, 0x8b, 0], 0o600).unwrap();
    scratch.write(CONFIG, CLUSTER);
    let outcome = configure(&scratch).await;
    assert!(matches!(outcome, Err(Outcome::Failed(faults)) if faults[0].code == Code::ConfigInvalid));
    scratch.write(CONFIG, &format!("{CLUSTER}\nnode: {{name: worker-1}}"));
    assert!(configure(&scratch).await.is_ok());
}

#[tokio::test]
async fn a_drive_that_cloud_init_ignores_is_read_and_the_cause_is_named() {
    for (source, is_read) in [("DataSourceNone", true), ("DataSourceNoCloud [seed=/dev/sr0]", false)] {
        let scratch = Scratch::new();
        scratch.write(
            USER_DATA,
            &format!("#cloud-config\nhostname: own\nwrite_files: [{{path: {CONFIG}, content: {CLUSTER:?}}}]"),
        );
        let status = serde_json::json!({"v1": {"datasource": source, "init": {"finished": 1}}});
        scratch.write("/run/cloud-init/status.json", &status.to_string());
        scratch.write("/run/cloud-init/instance-data.json", "{}");
        scratch.write("/var/lib/cloud/instance/cloud-config.txt", "#cloud-config\nhostname: installed");
        let context = Context::for_daemon(&scratch.host, Layers::All).unwrap();
        assert_eq!(
            (context.configure().await.is_ok(), context.status.has_warnings("config")),
            (is_read, is_read)
        );
        assert_eq!(crate::platform::names(&scratch.host.files)[0].name == "own", is_read);
    }
}
