//! What valid settings would fail on, or have no effect with. The daemon refuses no file for these: a node that runs with one goes on.

use std::fmt;

use serde_json::{Map, Value};

use super::kubelet_fields::{self, EVICTION_SIGNALS, RESOURCES, is_percentage, is_quantity};
use super::{ConfigError, Layer, ROLE_PREFIX, Settings, yaml};
use crate::faults::Code;

const QUANTITY: &str = "expected a quantity such as 500m, 1G or 1Gi";
const LONGEST_KEY: usize = 64;

#[derive(Debug)]
pub struct Lint {
    path: Vec<String>,
    /// The last key may be a misplaced secret.
    hides_key: bool,
    cause: String,
    /// If not, it is a warning.
    pub is_refusal: bool,
    /// It no longer matters on a joined node.
    pub is_about_the_join: bool,
    /// Another layer may bring the key.
    pub is_missing: bool,
}

impl Lint {
    pub fn refusal(path: &[&str], cause: impl Into<String>) -> Lint {
        let (path, cause) = (path.iter().map(ToString::to_string).collect(), cause.into());
        Lint { path, hides_key: false, cause, is_refusal: true, is_about_the_join: false, is_missing: false }
    }

    pub fn refusing_if(self, is_refusal: bool) -> Lint {
        Lint { is_refusal, ..self }
    }

    pub fn before_join(self) -> Lint {
        Lint { is_about_the_join: true, ..self }
    }

    pub fn missing(self) -> Lint {
        Lint { is_missing: true, ..self }
    }

    /// With the file and line that have the key.
    pub fn located(&self, layers: &[Layer]) -> ConfigError {
        let has_key = |layer: &&Layer| {
            yaml::parse(&layer.text)
                .is_ok_and(|tree| self.path.iter().try_fold(&tree, |node, key| node.get(key)).is_some())
        };
        let layer = layers.iter().rfind(has_key);
        let error = ConfigError::new(
            layer.map(|it| it.name.as_str()),
            layer.and_then(|it| it.line_of(&self.path)),
            self,
        );
        ConfigError { key: self.path.clone(), ..error }
    }
}

impl fmt::Display for Lint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.path[..self.path.len() - usize::from(self.hides_key)].join(".");
        write!(f, "{shown}{} - {}", if self.hides_key { ".?" } else { "" }, self.cause)
    }
}

/// A refusal of a key that `program` does not know, and how many letters it is from the nearest, whatever their case.
pub fn unknown_key<'a>(
    path: &[&str],
    key: &str,
    known: impl Iterator<Item = &'a str> + Clone,
    program: &str,
) -> Option<(Lint, usize)> {
    if known.clone().any(|it| it == key) {
        return None;
    }
    let typed =
        key.chars().filter(|c| !"-_".contains(*c)).take(LONGEST_KEY).collect::<String>().to_lowercase();
    let distance_to = |it: &str| strsim::osa_distance(&typed, &it.replace('-', "").to_lowercase());
    let (distance, nearest) = known.map(|it| (distance_to(it), it)).min()?;
    let cause = format!("not a key that joinagent knows {program} to have; the nearest is `{nearest}`");
    Some((Lint { hides_key: distance > 2, ..Lint::refusal(&[path, &[key]].concat(), cause) }, distance))
}

/// One that differs from a known one in more than its case may be a newer kubelet's.
pub fn unknown_kubelet_fields(kubelet: &Map<String, Value>) -> Vec<Lint> {
    let unknown =
        |key: &String| unknown_key(&["node", "kubelet"], key, kubelet_fields::names(), "the kubelet");
    kubelet.keys().filter_map(unknown).map(|(lint, distance)| lint.refusing_if(distance == 0)).collect()
}

fn kubelet_value(field: &str, value: &Value) -> Vec<Lint> {
    let path = ["node", "kubelet", field];
    if let Some(expected) = kubelet_fields::kind_of(field).and_then(|kind| kind.refusal(value)) {
        return vec![Lint::refusal(&path, expected)];
    }
    let known = match field {
        "kubeReserved" | "systemReserved" => RESOURCES,
        "evictionHard" | "evictionSoft" | "evictionMinimumReclaim" => EVICTION_SIGNALS,
        "containerLogMaxSize" if !value.as_str().is_none_or(is_quantity) => {
            return vec![Lint::refusal(&path, QUANTITY)];
        }
        _ => return Vec::new(),
    };
    let judge = |(key, value): (&String, &Value)| {
        let fits = |text| is_quantity(text) || (known == EVICTION_SIGNALS && is_percentage(text));
        match unknown_key(&path, key, known.split(' '), "the kubelet") {
            Some((lint, distance)) => Some(lint.refusing_if(distance <= 2)),
            None => (!value.as_str().is_some_and(fits) && !value.is_null())
                .then(|| Lint::refusal(&[&path[..], &[key]].concat(), QUANTITY)),
        }
    };
    value.as_object().into_iter().flatten().filter_map(judge).collect()
}

/// What holds under every distribution.
pub fn common(settings: &Settings) -> Vec<Lint> {
    let (node, is_dropped) = (&settings.node, settings.allows_repair(Code::KubeletConfigInvalid));
    let reserved = node.labels.keys().filter(|key| key.is_reserved()).map(|key| {
        let cause = match key.0.starts_with(ROLE_PREFIX) {
            true => "a kubelet may not give itself a role; list it under `roles` in the endpoint's groups file, or set it with `kubectl label` after the join",
            false => "a kubelet may not give itself this label; set it with `kubectl label` after the join",
        };
        Lint::refusal(&["node", "labels", &key.0], cause).refusing_if(!is_dropped).before_join()
    });
    let values = node.kubelet.iter().flat_map(|(field, value)| kubelet_value(field, value));
    let ignored = settings
        .ignored()
        .map(|it| Lint::refusal(&["cluster", "join_command"], it).refusing_if(false).before_join());
    reserved.chain(unknown_kubelet_fields(&node.kubelet)).chain(values).chain(ignored).collect()
}

impl Settings {
    /// What to tell of the parts of a pasted line that have no effect.
    pub fn ignored(&self) -> Option<String> {
        let parts = Vec::from_iter(self.cluster.ignored.iter().map(String::as_str)).join(", ");
        let advice = if self.install.version.is_some() {
            "; install.version and install.url say what is installed, and from where"
        } else {
            ""
        };
        (!parts.is_empty()).then(|| format!("these parts of the line have no effect: {parts}{advice}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubelets_fields_are_judged_as_it_would() {
        for (fields, expected) in [
            ("maxPods: '150', syncFrequency: 1h30m, shutdownGracePeriod: 0, reservedSystemCPUs: 1", None),
            ("kubeReserved: {cpu: 0.5, memory: 1Gi, pid: 1e3}, evictionHard: {nodefs.available: 5%}", None),
            ("maxpods: 150", Some((true, "node.kubelet.maxpods - not a key"))),
            ("max-pods: 150", Some((true, "`maxPods`"))),
            ("maxPodz: 150", Some((false, "`maxPods`"))),
            ("a-misplaced-secret", Some((false, "node.kubelet.? - "))),
            ("maxPods: many", Some((true, "a whole number"))),
            ("imageMaximumGCAge: 7d", Some((true, "a time"))),
            ("syncFrequency: 60", Some((true, "a time"))),
            ("clusterDNS: 10.96.0.10", Some((true, "a list"))),
            ("systemReserved: {memory: 1GB}", Some((true, "systemReserved.memory - expected a quantity"))),
            ("systemReserved: {memory: 5%}", Some((true, "a quantity"))),
            ("containerLogMaxSize: 10MB", Some((true, "a quantity"))),
            ("evictionHard: {memory.availabel: 1Gi}", Some((true, "`memory.available`"))),
        ] {
            let lints = common(&crate::config::settings(&format!("node: {{kubelet: {{{fields}}}}}")));
            assert_eq!(
                Vec::from_iter(lints.iter().map(|it| it.is_refusal)),
                Vec::from_iter(expected.map(|it| it.0)),
                "{fields}"
            );
            assert!(
                lints.iter().zip(expected).all(|(lint, (_, text))| lint.to_string().contains(text)),
                "{lints:?}"
            );
        }
    }
}
