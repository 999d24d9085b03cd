//! A member's kubelet files are edited in place. kubeadm would write them anew, and undo what the operator has put there.

use serde_json::{Map, Value};

use super::{KUBELET, KUBELET_CONFIG, KUBELET_FLAGS, REGISTRATION, join_config};
use crate::changes::{FileChange, Reader};
use crate::config::{overlay, yaml_with};
use crate::facts::Facts;
use crate::faults::{Code, Fault, fault};
use crate::host::PUBLIC;

/// kubeadm has the last word on these.
const KUBEADMS_FIELDS: [&str; 3] = ["apiVersion", "kind", "containerRuntimeEndpoint"];
/// The kubelet uses it only to register, so it is no reason for a restart.
const LABELS: &str = "node-labels";

pub async fn kubelet_files(facts: &Facts) -> Result<(Vec<String>, Vec<FileChange>), Fault> {
    let (mut lost, config) = configuration(facts).await?;
    let (lost_flags, flags) = flags(facts).await?;
    lost.extend(lost_flags);
    Ok((lost, config.into_iter().chain(flags).collect()))
}

fn json_in(facts: &Facts, path: &str) -> Value {
    facts.files.peek(path).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

/// A merge patch, in which null removes a key.
fn patch(config: &mut Value, fields: &Value) {
    overlay(config, fields);
    if let Value::Object(config) = config {
        config.retain(|key, value| !value.is_null() || fields.get(key).is_none());
        config
            .iter_mut()
            .filter(|(key, _)| fields[*key].is_object())
            .for_each(|(key, it)| patch(it, &fields[key]));
    }
}

/// What `earlier` set and `own` does not, each with the cluster's value, or null.
fn withdrawn(earlier: &Value, own: &Value, clusters: &Value) -> Map<String, Value> {
    let gone = |(key, value): (&String, &Value)| match own.get(key) {
        None => Some((key.clone(), clusters[key].clone())),
        Some(kept) if kept.is_object() => Some(withdrawn(value, kept, &clusters[key]))
            .filter(|it| !it.is_empty())
            .map(|it| (key.clone(), it.into())),
        Some(_) => None,
    };
    earlier.as_object().into_iter().flatten().filter_map(gone).collect()
}

async fn configuration(facts: &Facts) -> Result<(Vec<String>, Option<FileChange>), Fault> {
    let [own, earlier] =
        [facts.own_kubelet_config(), json_in(facts, &join_config::patch_path(facts))].map(|mut it| {
            it.as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|key, _| !KUBEADMS_FIELDS.contains(&key.as_str())));
            it
        });
    let has_withdrawn = facts.lifecycle.is_applying() && !withdrawn(&earlier, &own, &Value::Null).is_empty();
    let is_needed = has_withdrawn || own.as_object().is_some_and(|it| !it.is_empty());
    let Some(text) = facts.files.read(KUBELET_CONFIG)?.filter(|_| is_needed) else {
        return Ok(Default::default());
    };
    let invalid = || {
        fault!(Code::KubeletConfigInvalid, "{KUBELET_CONFIG} is not valid YAML")
            .remedy("Correct it, or have it made anew")
            .see("kubeadm upgrade node")
    };
    let current = serde_yaml::from_str::<Value>(&text).ok().filter(Value::is_object).ok_or_else(invalid)?;
    let mut wanted = current.clone();
    if has_withdrawn {
        let unknown = || {
            Fault::new(Code::ServerNotReady, "the cluster's value for a removed kubelet field cannot be read")
        };
        let clusters = facts.server().await?.kubelet.as_ref().ok_or_else(unknown)?;
        let restored = withdrawn(&earlier, &own, clusters);
        // A whole map that goes must not be merged with the cluster's.
        wanted
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|key, _| own.get(key).is_some() || !restored.contains_key(key)));
        patch(&mut wanted, &restored.into());
    }
    patch(&mut wanted, &own);
    let fields = own.as_object().into_iter().flat_map(Map::keys);
    let lost =
        fields.filter(|key| current[*key] != wanted[*key]).map(|key| format!("node.kubelet.{key}")).collect();
    if current == wanted {
        return Ok((lost, None));
    }
    let file = FileChange::new(KUBELET_CONFIG, yaml_with(&text, &wanted).ok_or_else(invalid)?, PUBLIC);
    Ok((lost, Some(file.based_on(text).read_by(Reader::Unit(KUBELET.to_owned())))))
}

async fn flags(facts: &Facts) -> Result<(Vec<String>, Option<FileChange>), Fault> {
    let earlier = join_config::given_flags(&json_in(facts, REGISTRATION)["kubeletExtraArgs"]);
    let own = match facts.lifecycle.is_applying() {
        true => {
            let document = join_config::document(facts, &facts.version_of("kubeadm").await?).await?;
            join_config::given_flags(&document["nodeRegistration"]["kubeletExtraArgs"])
        }
        false => earlier.clone(),
    };
    let text = facts.files.read(KUBELET_FLAGS)?.unwrap_or_default();
    let Some((name, line)) = text.trim_end().split_once('=') else { return Ok(Default::default()) };
    let Ok(line) = serde_json::from_str::<String>(line) else { return Ok(Default::default()) };
    let word = |(name, value): &(String, String)| format!("--{name}={value}");
    let has = |flag: &(String, String)| format!(" {line} ").contains(&format!(" {} ", word(flag)));
    let missing = Vec::from_iter(own.iter().filter(|it| !has(it)));
    let gone = Vec::from_iter(earlier.iter().filter(|it| !own.contains(it) && has(it)));
    let is_replaced = |old: &str| {
        gone.iter().any(|it| word(it) == old)
            || (missing.iter().any(|(name, _)| old.starts_with(&format!("--{name}=")))
                && own.iter().all(|it| word(it) != old))
    };
    let kept = line.split_whitespace().filter(|it| !is_replaced(it)).map(str::to_owned);
    let wanted = Vec::from_iter(kept.chain(missing.iter().map(|it| word(it)))).join(" ");
    let file =
        FileChange::new(KUBELET_FLAGS, format!("{name}={}\n", Value::from(wanted)), PUBLIC).based_on(&text);
    let file = match missing.iter().chain(&gone).map(|(name, _)| name != LABELS).max() {
        Some(true) => Some(file.read_by(Reader::Unit(KUBELET.to_owned()))),
        Some(false) => Some(file),
        None => None,
    };
    Ok((
        missing.iter().filter(|(name, _)| name != LABELS).map(|(name, _)| format!("--{name}")).collect(),
        file,
    ))
}
