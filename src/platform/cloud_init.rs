//! cloud-init: how far it has come in this boot, and the name in its data.

use serde_json::Value;

use super::seed::NAME_KEYS;
use super::{candidates, user_data};
use crate::config::LARGEST_FILE;
use crate::host::{FileView, Host};
use crate::lifecycle::naming::Candidate;

const RUN_DIR: &str = "/run/cloud-init";
/// A link to the directory of the instance that cloud-init saw last.
const INSTANCE: &str = "/var/lib/cloud/instance";

#[derive(Clone, Copy)]
pub enum Step {
    /// `write_files`, the host name and `swap:`.
    WriteFiles,
    /// Packages and `runcmd`.
    Final,
}

impl Step {
    /// These two have the same name in every version of cloud-init.
    pub const fn unit(self) -> &'static str {
        match self {
            Step::WriteFiles => "cloud-config.target",
            Step::Final => "cloud-final.service",
        }
    }
}

fn json(files: &FileView, name: &str) -> Value {
    files
        .peek(&format!("{RUN_DIR}/{name}"))
        .and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default()
}

/// Whether the step is still to end in this boot. One that is disabled or has crashed is not.
pub async fn is_pending(host: &Host, step: Step) -> bool {
    let key = match step {
        Step::WriteFiles => "init",
        Step::Final => "modules-final",
    };
    host.files.exists(RUN_DIR)
        && json(&host.files, "status.json")["v1"][key]["finished"].is_null()
        && host
            .systemd
            .has_job(step.unit())
            .await
            .unwrap_or_else(|_| !host.files.exists(&format!("{RUN_DIR}/disabled")))
}

/// It has fallen back on the data that the template holds, as Ubuntu's installer makes it do.
pub fn has_no_source(files: &FileView) -> bool {
    json(files, "status.json")["v1"]["datasource"].as_str().is_some_and(|it| it.starts_with("DataSourceNone"))
}

/// Whether cloud-init has read this machine's data in this boot, or is going to.
pub async fn is_in_use(host: &Host) -> bool {
    let has_begun = || host.files.exists(&format!("{RUN_DIR}/status.json"));
    // It may begin, and even finish, while systemd is being asked.
    (has_begun() || is_pending(host, Step::WriteFiles).await || has_begun()) && !has_no_source(&host.files)
}

/// The errors of this boot's steps.
pub fn errors(files: &FileView) -> Vec<String> {
    let status = json(files, "status.json");
    let of_step = |step: &'static str| {
        let errors = status["v1"][step]["errors"].as_array().cloned().unwrap_or_default();
        errors.into_iter().map(move |error| format!("{step}: {}", error.as_str().unwrap_or_default()))
    };
    ["init-local", "init", "modules-config", "modules-final"].into_iter().flat_map(of_step).collect()
}

pub fn names(files: &FileView) -> Vec<Candidate> {
    let instance = json(files, "instance-data.json");
    // Without this boot's data, what is under /var/lib/cloud is the template's.
    if instance.is_null() || has_no_source(files) {
        return Vec::new();
    }
    // Not v1.local_hostname, which falls back to the current host name.
    let meta = &instance["ds"]["meta_data"];
    let from_meta = NAME_KEYS.iter().find_map(|key| meta[key].as_str()).map(str::to_owned);
    let is_current = instance["v1"]["instance_id"].as_str().is_none_or(|id| {
        !files.entry(INSTANCE).is_symlink() || files.locate(INSTANCE).ends_with(id.replace('/', "_"))
    });
    let read = |name: &str| files.read_up_to(&format!("{INSTANCE}/{name}"), LARGEST_FILE + 1).ok().flatten();
    let from_data = |raw: &str, merged: &str| match read(raw) {
        _ if !is_current => None,
        // Clones may share an instance id. The raw file is then renewed, but a merged one can stay.
        Some(raw) if raw.is_empty() => None,
        // In the merged file, cloud-init has rendered Jinja and fetched what was included.
        raw => user_data::decode(&read(merged).or(raw)?).ok()?.host_name(),
    };
    let given = [
        ("cloud-init's meta-data", from_meta),
        ("cloud-init's user-data", from_data("user-data.txt", "cloud-config.txt")),
        ("cloud-init's vendor-data", from_data("vendor-data.txt", "vendor-cloud-config.txt")),
    ];
    candidates(files, given)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::Scratch;

    #[test]
    fn names_come_from_this_boots_data_and_never_from_the_fallback() {
        let scratch = Scratch::new();
        let found = || names(&scratch.host.files).into_iter().map(|it| it.name).collect::<Vec<_>>();
        scratch.write("/var/lib/cloud/instance/cloud-config.txt", "#cloud-config\nfqdn: user.example.com\n");
        assert!(found().is_empty());
        scratch.write(
            "/run/cloud-init/instance-data.json",
            r#"{"v1": {"local_hostname": "stale"}, "ds": {"meta_data": {}}}"#,
        );
        assert_eq!(found(), ["user"]);
        scratch.write(
            "/run/cloud-init/instance-data.json",
            r#"{"ds": {"meta_data": {"local-hostname": "meta"}}}"#,
        );
        assert_eq!(found(), ["meta", "user"]);
    }

    #[test]
    fn what_the_template_left_names_no_clone() {
        let scratch = Scratch::new();
        let files = &scratch.host.files;
        let found = || names(files).into_iter().map(|it| it.name).collect::<Vec<_>>();
        let boot_as = |id: &str| {
            let data = serde_json::json!({"v1": {"instance_id": id}});
            scratch.write("/run/cloud-init/instance-data.json", &data.to_string());
        };
        scratch.write("/var/lib/cloud/instances/a_1/vendor-cloud-config.txt", "#cloud-config\nhostname: old");
        files.symlink("/var/lib/cloud/instances/a_1", INSTANCE).unwrap();
        boot_as("a/1");
        assert_eq!(found(), ["old"]);
        boot_as("another");
        assert!(found().is_empty());

        boot_as("a/1");
        scratch.write("/var/lib/cloud/instance/vendor-data.txt", "");
        let raw = user_data::tests::gzip(b"#cloud-config\nhostname: new");
        files.write("/var/lib/cloud/instance/user-data.txt", raw, 0o600).unwrap();
        assert_eq!(found(), ["new"]);
    }

    #[tokio::test]
    async fn a_step_is_pending_only_while_systemd_has_a_job_for_it() {
        let scratch = Scratch::new();
        scratch.write(
            "/run/cloud-init/status.json",
            r#"{"v1": {"init": {"finished": 5}, "modules-final": {"finished": null}}}"#,
        );
        assert!(!is_pending(&scratch.host, Step::Final).await);
        for step in [Step::WriteFiles, Step::Final] {
            scratch.fake.units.borrow_mut().entry(step.unit().to_owned()).or_default().has_job = true;
        }
        assert!(
            is_pending(&scratch.host, Step::Final).await
                && !is_pending(&scratch.host, Step::WriteFiles).await
        );
    }
}
