//! Who has used which node's credentials, by the API server's own record.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::Cluster;
use crate::Result;
use crate::process::{read, write};

const LOG: &str = "/run/audit.log";
const POLICY: &str = "/run/audit-policy.yaml";

/// The API server's flags.
pub(super) fn flags() -> Result<[String; 2]> {
    let rule = "{level: Metadata, userGroups: ['system:nodes']}";
    write(Path::new(POLICY), format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{rule}]\n"))?;
    Ok([format!("--audit-log-path={LOG}"), format!("--audit-policy-file={POLICY}")])
}

impl Cluster {
    /// Every address from which a request was made as this user.
    pub fn addresses_of(&self, user: &str) -> Result<BTreeSet<String>> {
        let log = read(Path::new(LOG))?;
        // The last line may be half written.
        let events = serde_json::Deserializer::from_slice(&log)
            .into_iter::<Value>()
            .map_while(std::result::Result::ok);
        let of_user = events.filter(|event| event["user"]["username"] == user);
        Ok(of_user.filter_map(|event| event["sourceIPs"][0].as_str().map(str::to_owned)).collect())
    }
}
