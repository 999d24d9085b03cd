//! The kubelet is strict about types, and templates quote everything or nothing.

use serde_json::Value;

use super::kubelet_fields::{Kind, kind_of};

const MAPS_OF_TEXT: [&str; 5] =
    ["kubeReserved", "systemReserved", "evictionHard", "evictionSoft", "evictionMinimumReclaim"];

/// Gives the fields of `node.kubelet` the types that the kubelet expects.
pub fn correct(kubelet: &mut Value) {
    for (name, value) in kubelet.as_object_mut().into_iter().flatten() {
        match value {
            Value::Object(map) if MAPS_OF_TEXT.contains(&name.as_str()) => map.values_mut().for_each(as_text),
            Value::Object(gates) if name == "featureGates" => gates.values_mut().for_each(unquoted),
            _ if matches!(kind_of(name), Some(Kind::Text | Kind::Time)) => as_text(value),
            _ => unquoted(value),
        }
    }
}

fn as_text(value: &mut Value) {
    if value.is_number() {
        *value = value.to_string().into();
    }
}

fn unquoted(value: &mut Value) {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    if let Ok(typed @ (Value::Bool(_) | Value::Number(_))) =
        serde_json::from_str(text.strip_suffix(".0").unwrap_or(&text))
    {
        *value = typed;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::config::settings;

    #[test]
    fn quoted_and_unquoted_values_get_the_kubelets_types() {
        let text = "node: {kubelet: {maxPods: '200', podsPerCore: 4.0, failSwapOn: 'false', kubeReserved: {cpu: 1}, containerLogMaxSize: 1000, clusterDomain: a.0}}";
        let expected = json!({
            "maxPods": 200, "podsPerCore": 4, "failSwapOn": false, "kubeReserved": {"cpu": "1"}, "containerLogMaxSize": "1000", "clusterDomain": "a.0",
        });
        assert_eq!(json!(settings(text).node.kubelet), expected);
    }
}
