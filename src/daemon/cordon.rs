//! The cordon of `verify: hold`. An annotation tells it from an operator's, which is never lifted.

use reqwest::Method;
use serde_json::{Value, json};

use crate::kube::{Client, KubeError, Node};

const HELD: &str = "until-pod-network-verified";
/// Somebody has uncordoned the Node, so any later cordon is theirs.
const OVERRULED: &str = "overruled";

pub fn is_held(node: &Node) -> bool {
    node.is_cordoned() && node.cordon_mark() == Some(HELD)
}

/// The annotation and the cordon that the Node should get, if it needs a change.
fn change(node: &Node, holds: bool) -> Option<(Option<&'static str>, bool)> {
    match (node.cordon_mark(), node.is_cordoned(), holds) {
        (None, false, true) => Some((Some(HELD), true)),
        (Some(HELD), false, true) => Some((Some(OVERRULED), false)),
        (Some(mark), is_cordoned, false) => Some((None, is_cordoned && mark != HELD)),
        _ => None,
    }
}

pub async fn set(client: &Client, name: &str, seen: &Node, holds: bool) -> Result<(), KubeError> {
    if change(seen, holds).is_none() {
        return Ok(());
    }
    let path = format!("/api/v1/nodes/{name}");
    let mut result = Ok(());
    // With the version, a cordon that comes in between makes the patch fail. So does any other update of a new Node.
    for _ in 0..5 {
        let current: Value = client.json(&path).await?;
        let Some((mark, is_cordoned)) =
            serde_json::from_value(current.clone()).ok().and_then(|it| change(&it, holds))
        else {
            return Ok(());
        };
        let metadata = json!({"resourceVersion": current["metadata"]["resourceVersion"], "annotations": {"joinagent.io/cordon": mark}});
        result = client
            .send_json(
                Method::PATCH,
                &path,
                &json!({"metadata": metadata, "spec": {"unschedulable": is_cordoned}}),
            )
            .await
            .map(drop);
        if result.as_ref().err().and_then(KubeError::status) != Some(409) {
            break;
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_cordon_is_lifted() {
        for (mark, is_cordoned, holds, expected) in [
            (None, false, true, Some((Some(HELD), true))),
            (Some(HELD), true, true, None),
            (Some(HELD), true, false, Some((None, false))),
            (None, true, true, None),
            (None, true, false, None),
            (Some(HELD), false, true, Some((Some(OVERRULED), false))),
            (Some(OVERRULED), false, true, None),
            (Some(OVERRULED), true, false, Some((None, true))),
        ] {
            let node = json!({"metadata": {"annotations": {"joinagent.io/cordon": mark}}, "spec": {"unschedulable": is_cordoned}});
            assert_eq!(
                change(&serde_json::from_value(node).unwrap(), holds),
                expected,
                "{mark:?} {is_cordoned} {holds}"
            );
        }
    }
}
