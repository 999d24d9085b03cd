//! What `joinagent join` asks for: refused, or saved for the next pass.

use serde_json::{Value, json};

use crate::changes::Applier;
use crate::config::{self, Layer, Merged};
use crate::faults::{Code, Fault};
use crate::platform::config_files::{JOIN_LAYER, Layers};
use crate::state::leave::{self, Leave, Step};
use crate::state::{self, grant, saved::Saved};

pub async fn accept_join(applier: &Applier, layer: Option<String>, again: bool) -> Result<(), Fault> {
    let files = &applier.host.files;
    let leave = Leave::load(files)?;
    if leave.as_ref().is_some_and(|it| it.step != Step::Left) {
        return Err(Fault::new(
            Code::ConfigInvalid,
            "this machine is still leaving its cluster; see: joinagent status",
        ));
    }
    let mut layers = if leave.is_some() { Layers::All.own(files)? } else { Layers::All.read(files)? };
    if let Some(text) = &layer {
        layers.retain(|it| it.name != JOIN_LAYER);
        layers.push(Layer { name: JOIN_LAYER.to_owned(), text: text.clone() });
    }
    let mut wanted = config::merge(&layers)?.settings;
    match Saved::load_own(files)?.filter(|saved| saved.lifecycle().has_registered()) {
        // Nothing is given up before the new join has what it needs.
        Some(_) if again => wanted.require_cluster()?,
        Some(saved) => {
            let joined = saved.settings.clone().map(Merged::from_tree).transpose()?;
            let mut joined = joined.map(|it| it.settings).unwrap_or_default();
            [&mut wanted, &mut joined].into_iter().for_each(|it| it.cluster.fill_in_port(saved.distribution));
            let servers = wanted.cluster.server.zip(joined.cluster.server);
            let is_elsewhere = servers.is_some_and(|(new, old)| new != old)
                || wanted.cluster.distribution.zip(saved.distribution).is_some_and(|(new, old)| new != old);
            if is_elsewhere || wanted.node.name.is_some_and(|name| Some(name.0) != saved.name) {
                let name = saved.node_name().unwrap_or_default();
                let summary = format!(
                    "this machine has already joined as {name}, with another server or name; --again leaves that cluster and joins anew"
                );
                return Err(Fault::new(Code::ConfigInvalid, summary));
            }
            return Ok(());
        }
        None => {}
    }
    if let Some(tree) = layer.and_then(|text| serde_json::from_str::<Value>(&text).ok()) {
        applier.save(JOIN_LAYER, &tree).await?;
    }
    if leave.is_some() {
        for path in grant::FILES.into_iter().chain([leave::PATH]) {
            applier.remove(path).await?;
        }
    }
    if again {
        applier.remove(grant::BOOTSTRAP_TOKEN).await?;
        applier.save(state::REJOIN, &json!({})).await?;
    }
    Ok(())
}
