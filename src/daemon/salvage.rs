//! Where to report to when the configuration as a whole is invalid, which is just when it matters.

use serde_json::Value;

use crate::config::{self, Layer, Settings};

const SECTIONS: [&str; 3] = ["control", "report", "network"];

/// The sections that delivery needs, from those layers in which they are valid.
pub fn reporting_settings(layers: Vec<Layer>) -> Settings {
    let reduce = |layer: Layer| {
        let Value::Object(mut tree) = config::parse_foreign(&layer.text).ok()? else { return None };
        tree.retain(|key, _| SECTIONS.contains(&key.as_str()));
        // It may lack what a later layer brings, and delivery does not need it.
        tree.get_mut("control").and_then(Value::as_object_mut).map(|control| control.remove("name_lookup"));
        Some(Layer { text: Value::Object(tree).to_string(), ..layer })
    };
    let (mut kept, mut settings) = (Vec::new(), Settings::default());
    for layer in layers.into_iter().filter_map(reduce) {
        kept.push(layer);
        match config::merge(&kept) {
            Ok(merged) => settings = merged.settings,
            Err(_) => drop(kept.pop()),
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_elsewhere_does_not_hide_the_endpoint() {
        let texts = [
            "control: {url: 'https://a', name_lookup: true}\nclutser: {}",
            "node: [",
            "control: {url: 'not a url'}",
            "control: {token_file: /token}",
        ];
        let layers = texts.map(|text| Layer { name: "test.yaml".to_owned(), text: text.to_owned() });
        assert_eq!(
            reporting_settings(layers.into()),
            config::settings("control: {url: 'https://a', token_file: /token}")
        );
    }
}
