//! kubeadm's JoinConfiguration. It is written as JSON, in which text can only be text.

use semver::Version;
use serde_json::{Value, json};

use crate::config::overlay;
use crate::facts::Facts;
use crate::faults::Fault;

/// `kubeadm upgrade --patches` finds the kubelet's settings here again.
const PATCH_DIR: &str = "/etc/kubernetes/patches";

pub fn patch_path(facts: &Facts) -> String {
    let given = facts.agent_setting("patches");
    format!("{}/kubeletconfiguration-joinagent+merge.json", given["directory"].as_str().unwrap_or(PATCH_DIR))
}

/// All but the way to find the cluster.
pub async fn document(facts: &Facts, kubeadm: &Version) -> Result<Value, Fault> {
    let Facts { settings, .. } = facts;
    let has_v1beta4 = (kubeadm.major, kubeadm.minor) >= (1, 31);
    let taints =
        settings.node.taints.iter().map(|it| json!({"key": it.key, "value": it.value, "effect": it.effect}));
    let mut document = json!({"patches": {"directory": PATCH_DIR}, "nodeRegistration": {"taints": taints.collect::<Value>()}});
    overlay(&mut document, &facts.agent_config());

    let addresses: Vec<String> =
        facts.node_addresses().await?.iter().map(|(_, address)| address.to_string()).collect();
    let mut flags = given_flags(&document["nodeRegistration"]["kubeletExtraArgs"]);
    let mut labels: Vec<String> =
        flags.extract_if(.., |(name, _)| name == "node-labels").map(|(_, labels)| labels).collect();
    labels.extend(facts.labels());
    let ours = [("node-labels", labels.join(",")), ("node-ip", addresses.join(","))]
        .into_iter()
        .chain(facts.cloud_flags()?);
    for (name, value) in ours.filter(|(_, value)| !value.is_empty()) {
        flags.retain(|(given, _)| given != name);
        flags.push((name.to_owned(), value));
    }
    let flags: Value = match has_v1beta4 {
        true => flags.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect(),
        false => flags.into_iter().collect(),
    };
    let checked = json!({
        "apiVersion": if has_v1beta4 { "kubeadm.k8s.io/v1beta4" } else { "kubeadm.k8s.io/v1beta3" },
        "kind": "JoinConfiguration",

        "nodeRegistration": {"name": facts.node_name, "kubeletExtraArgs": flags},
    });
    overlay(&mut document, &checked);
    // From 1.35 on, the preflight refuses cgroup v1 whatever the kubelet is told.
    let is_refused = kubeadm.minor >= 35 && !facts.files.exists("/sys/fs/cgroup/cgroup.controllers");
    if facts.overrides()["kubelet"]["failCgroupV1"] == false
        || (is_refused && facts.kubelet_setting("failCgroupV1").await == Some(false.into()))
    {
        let ignored = &mut document["nodeRegistration"]["ignorePreflightErrors"];
        let given = ignored.as_array().cloned().unwrap_or_default();
        // kubeadm refuses `all` beside any other.
        let is_covered = given.iter().filter_map(Value::as_str).any(|it| it.eq_ignore_ascii_case("all"));
        *ignored = given.into_iter().chain((!is_covered).then(|| "SystemVerification".into())).collect();
    }
    Ok(document)
}

/// `kubeletExtraArgs` in either version's shape, so that one config serves both.
pub fn given_flags(given: &Value) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match given {
        Value::Object(flags) => flags.iter().map(|(name, value)| (name.clone(), text(value))).collect(),
        Value::Array(flags) => flags.iter().map(|flag| (text(&flag["name"]), text(&flag["value"]))).collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    const CONFIG: &str = "
cluster:
  server: '[2001:db8::1]:6443'
  token: abcdef.0123456789abcdef
  extra_config: {nodeRegistration: {name: ignored, kubeletExtraArgs: {v: 2, node-labels: given=1}}}
node: {ip: 192.0.2.0/24, labels: {zone: a}, taints: 'gpu:NoSchedule', cloud_provider: external}
";

    async fn written_for(version: &str) -> Value {
        document(&Scratch::new().facts(Distribution::Kubeadm, CONFIG), &version.parse().unwrap())
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn up_to_1_30_flags_are_a_map() {
        let document = written_for("1.30.3").await;
        assert_eq!(document["apiVersion"], "kubeadm.k8s.io/v1beta3");

        let flags = json!({"v": "2", "node-labels": "given=1,zone=a", "node-ip": "192.0.2.5", "cloud-provider": "external"});
        let taints = json!([{"key": "gpu", "value": "", "effect": "NoSchedule"}]);
        assert_eq!(
            document["nodeRegistration"],
            json!({"name": "worker-1", "kubeletExtraArgs": flags, "taints": taints})
        );
    }

    #[tokio::test]
    async fn the_users_ignored_preflight_errors_stay_beside_a_repairs() {
        let scratch = Scratch::new();
        scratch.write(
            &format!("{}/cgroups.json", crate::facts::OVERRIDES),
            r#"{"kubelet": {"failCgroupV1": false}}"#,
        );
        for (given, expected) in
            [("NumCPU", json!(["NumCPU", "SystemVerification"])), ("all", json!(["all"]))]
        {
            let config = format!(
                "cluster: {{extra_config: {{nodeRegistration: {{ignorePreflightErrors: [{given}]}}}}}}"
            );
            let facts = scratch.facts(Distribution::Kubeadm, &config);
            let document = document(&facts, &Version::new(1, 35, 0)).await.unwrap();
            assert_eq!(document["nodeRegistration"]["ignorePreflightErrors"], expected);
        }
    }

    #[tokio::test]
    async fn from_1_31_they_are_a_list() {
        let document = written_for("1.31.0-rc.1").await;
        assert_eq!(document["apiVersion"], "kubeadm.k8s.io/v1beta4");
        assert_eq!(document["nodeRegistration"]["kubeletExtraArgs"][0], json!({"name": "v", "value": "2"}));
    }

    #[tokio::test]
    async fn cgroup_v1_that_the_kubelet_allows_is_allowed_in_the_preflight_too() {
        let scratch = Scratch::new();
        let facts = scratch.facts(Distribution::Kubeadm, "node: {kubelet: {failCgroupV1: false}}");
        let ignored = async || {
            document(&facts, &Version::new(1, 35, 0)).await.unwrap()["nodeRegistration"]["ignorePreflightErrors"].take()
        };
        assert_eq!(ignored().await, json!(["SystemVerification"]));
        scratch.write("/sys/fs/cgroup/cgroup.controllers", "cpu");
        assert_eq!(ignored().await, Value::Null);
    }
}
