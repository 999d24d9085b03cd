//! The kubelet's unit, and the settings that reach it past kubeadm.

use std::time::Duration;

use serde_json::{Value, json};

use super::{KUBELET, KUBELET_CONFIG, KUBELET_FLAGS, join_config};
use crate::changes::{FileChange, Reader};
use crate::config::overlay;
use crate::facts::Facts;
use crate::host::systemd::{Systemd, Verb};
use crate::host::{FileView, HostError, PUBLIC, unit_files};

const FILE_POLL: Duration = Duration::from_millis(50);

/// The environment files of the kubelet's unit, each with its text less the comments.
pub fn environment_files(files: &FileView) -> [(&'static str, String); 2] {
    ["/etc/default/kubelet", "/etc/sysconfig/kubelet"].map(|path| {
        let text = files.peek(path).unwrap_or_default();
        (path, text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with(['#', ';'])).collect())
    })
}

/// The flags and values from every place that gives the kubelet any.
pub fn words(facts: &Facts) -> Vec<String> {
    let files = &facts.files;
    let given = join_config::given_flags(&facts.agent_setting("nodeRegistration")["kubeletExtraArgs"]);
    let mut sources = ["Environment", "ExecStart"].map(|key| unit_files::words(files, KUBELET, key)).concat();
    sources.extend(files.peek(KUBELET_FLAGS));
    sources.extend(given.iter().map(|(name, value)| format!("--{name} {value}")));
    sources.extend(environment_files(files).map(|(_, text)| text));
    let words = sources
        .iter()
        .flat_map(|it| it.split([' ', '\t', '\r', '\n', '=', '"', '\'']))
        .filter(|it| !it.is_empty());
    words.map(str::to_owned).collect()
}

/// Whether kubeadm has no need of systemd. It would have it reload before it starts the kubelet, which takes as long
/// as all its other work. Its one question is whether systemd-resolved runs, to choose a `resolvConf` if none is set.
pub async fn can_be_started_directly(facts: &Facts) -> bool {
    let is_resolver_settled = facts.kubelet_setting("resolvConf").await.is_some_and(|it| !it.is_null())
        || facts.unit("systemd-resolved.service").await.is_ok_and(|it| it.is_stopped());
    is_resolver_settled
        && !facts.files.has_entry(KUBELET_FLAGS)
        && facts.unit(KUBELET).await.is_ok_and(|it| !it.needs_daemon_reload)
}

/// The flags are the last file that kubeadm writes.
pub async fn start_after_kubeadm(facts: &Facts, systemd: &dyn Systemd) -> Result<(), HostError> {
    // The kubelet's unit waits for this, which nothing else may have asked for yet.
    let _ = systemd.ask(Verb::Start, "network-online.target").await;
    while !facts.files.read(KUBELET_FLAGS).is_ok_and(|it| it.is_some_and(|text| text.ends_with('\n'))) {
        tokio::time::sleep(FILE_POLL).await;
    }
    systemd.ask(Verb::Start, KUBELET).await
}

/// What the files in `--config-dir` say.
pub fn drop_ins(facts: &Facts) -> Value {
    let (files, words) = (&facts.files, words(facts));
    let paths = unit_files::flag(&words, "--config-dir").map(|dir| files.list(dir)).unwrap_or_default();
    let read =
        |path: &String| serde_yaml::from_str::<Value>(&files.peek(path)?).ok().filter(Value::is_object);
    let mut merged = json!({});
    paths
        .iter()
        .filter(|path| path.ends_with(".conf"))
        .filter_map(read)
        .for_each(|it| overlay(&mut merged, &it));
    merged
}

/// A kubelet that systemd upholds, as on Flatcar, does not stay stopped. This keeps it down until kubeadm has run.
pub fn condition(files: &FileView) -> Option<FileChange> {
    let text = format!(
        "# Written by joinagent.\n[Unit]\nConditionPathExists={KUBELET_CONFIG}\nConditionPathExists={KUBELET_FLAGS}\n"
    );
    let file =
        FileChange::new(format!("/etc/systemd/system/{KUBELET}.d/90-joinagent-joined.conf"), text, PUBLIC);
    unit_files::is_upheld(files, KUBELET).then(|| file.read_by(Reader::Systemd))
}
