//! The VPN of k3s's `vpn-auth` is up. The agent would bring it up itself, but the server has to be checked before that.

use crate::checks::prelude::*;
use crate::faults::Secret;
use crate::host::programs::Program;
use crate::lifecycle::Lifecycle;

/// In an argument, every user could read the key.
const KEY_FILE: &str = "/run/joinagent/vpn-key";

pub async fn observe(facts: &Facts) -> Observation {
    let text = |key| facts.agent_setting(key).as_str().map(str::to_owned);
    let auth = text("vpn-auth-file")
        .and_then(|path| facts.files.peek(&path))
        .or(text("vpn-auth"))
        .unwrap_or_default();
    let (pairs, extra) = auth.split_once("extraArgs=").unwrap_or((&auth, ""));
    let value = |key: &str| pairs.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    let (Some("tailscale"), Some(key), Lifecycle::Joining { .. }) =
        (value("name"), value("joinKey").map(Secret::new), facts.lifecycle)
    else {
        return Ok(Vec::new());
    };
    let status = Program::new(&facts.files, "tailscale", &["status", "--json"])?.run().await?.stdout;
    // Of a large network's status only the start is read, so it is not parsed.
    if status.replace(' ', "").contains(r#""BackendState":"Running""#) {
        return Ok(Vec::new());
    }
    // As k3s runs it, which then finds it running and leaves it alone.
    let key_argument = format!("file:{KEY_FILE}");
    let mut up = vec!["tailscale", "up", "--authkey", &key_argument, "--timeout=30s", "--reset"];
    up.extend(
        value("controlServerURL")
            .into_iter()
            .flat_map(|url| ["--login-server", url])
            .chain(extra.split_whitespace()),
    );
    let changes = vec![
        FileChange::new(KEY_FILE, key.expose(), PRIVATE).secret().into(),
        Change::Run(up.into_iter().map(str::to_owned).collect()),
    ];
    Finding::required("vpn-auth", "brought up Tailscale, to reach the server", changes).into()
}
