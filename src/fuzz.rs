//! The targets of `fuzz/run`. Each takes any bytes, and panics only on a finding.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use crate::config::{self, Layer, Merged, join_command};
use crate::distro::rancher::token::Token;
use crate::distro::split_token;
use crate::faults::{MASK, Secret, logs, printable};
use crate::host::Files;
use crate::kube::Credentials;
use crate::platform::seed::{self, NAME_KEYS, Raw};
use crate::platform::{drive, smbios};
use crate::status::{Palette, fault_block, safe_fault};

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 4] =
    [("tokens", tokens), ("commands", commands), ("user-data", user_data), ("logs", logs)];

/// Stands between the documents of one input.
const DIVIDER: &[u8] = b"\n=====\n";

/// One line is a token or a CA hash. Three are the SMBIOS vendor, serial and UUID.
fn tokens(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let [vendor, serial, uuid] = text.lines().collect::<Vec<_>>()[..] {
        return firmware(vendor, serial, uuid);
    }
    if let Ok(merged) = Merged::from_tree(json!({"cluster": {"ca_hashes": text}})) {
        assert!(merged.settings.cluster.ca_hashes.iter().all(|hash| is_sha256(&hash.0)));
    }
    let Ok(secret) = text.parse::<Secret>() else { return };
    let text = secret.expose();
    assert_plain(text);
    if let Some((id, hidden)) = split_token(text) {
        assert_eq!(format!("{id}.{hidden}"), text);
        assert!(!logs::mask_secrets(text).contains(hidden), "a token that is accepted is not masked");
    }
    let Ok(token) = Token::parse(&secret) else { return };
    assert!(token.ca_hash.as_deref().is_none_or(is_sha256));
    let (Credentials::Bearer(sent) | Credentials::Basic { password: sent, .. }) = token.credentials() else {
        panic!("a token gives no login");
    };
    let sent = secrecy::ExposeSecret::expose_secret(&sent);
    assert!(!sent.is_empty() && text.ends_with(sent));
    assert!(!token.is_bootstrap || split_token(sent).is_some());
}

fn firmware(vendor: &str, serial: &str, uuid: &str) {
    let root = std::env::temp_dir().join(format!("joinagent-fuzz-{}", std::process::id()));
    let dir = root.join("sys/class/dmi/id");
    fs::create_dir_all(&dir).expect("a scratch root");
    for (field, value) in [("sys_vendor", vendor), ("product_serial", serial), ("product_uuid", uuid)] {
        fs::write(dir.join(field), value).expect("a scratch file");
    }
    let files = Files::new(root.clone());
    let (names, provider_id) = (smbios::names(&files), smbios::provider_id(&files));
    fs::remove_dir_all(root).expect("the scratch root's removal");
    assert!(names.iter().all(|it| !it.name.is_empty() && !it.name.contains(';')));
    assert_plain(&provider_id.unwrap_or_default());
}

/// The input is read as a pasted line, and as one or two configuration files.
fn commands(data: &[u8]) {
    let line = String::from_utf8_lossy(data);
    if join_command::expand(&line).is_ok() {
        let text = json!({"cluster": {"join_command": line}}).to_string();
        if let Some(Merged { settings, .. }) = configure(&[text.as_bytes()]) {
            assert!(settings.require_cluster().is_ok() && settings.cluster.distribution.is_some());
        }
    }
    let (first, second) = divide(data);
    configure(&[first, second]);
}

fn configure(texts: &[&[u8]]) -> Option<Merged> {
    let layers: Result<Vec<_>, _> = texts.iter().map(|text| Layer::decode("fuzz.yaml", text)).collect();
    let merged = layers.and_then(|layers| config::merge(&layers));
    let merged = merged.inspect_err(|error| assert_plain(&error.to_string())).ok()?;
    if merged.settings.cluster.token.is_some() {
        assert_eq!(merged.settings.shown()["cluster"]["token"], MASK);
    }
    let saved = config::without_token(merged.tree.clone());
    let (_, edited) = config::in_force(&saved, &merged, config::LiveSettings::AllButIdentity)
        .expect("saved settings are valid");
    assert!(edited == Default::default(), "{edited:?} count as edited, and were not");
    Some(merged)
}

/// User-data, meta-data and vendor-data, read as from either kind of drive.
fn user_data(data: &[u8]) {
    let (user, rest) = divide(data);
    let (meta, vendor) = divide(rest);
    let mut raw =
        Raw { meta: meta.into(), name_keys: &NAME_KEYS, user: user.into(), vendor: vec![vendor.into()] };
    read_drive(&raw);
    if !rest.is_empty()
        && let Ok(unwrapped) = drive::vendor_documents(vendor)
    {
        (raw.name_keys, raw.vendor) = (&["hostname"], unwrapped);
        read_drive(&raw);
    }
}

fn read_drive(raw: &Raw) {
    let Ok(seed) = seed::read(raw).inspect_err(|error| assert_plain(&error.to_string())) else { return };
    seed.notes.iter().for_each(|note| assert_plain(note));
    let mut paths = BTreeSet::new();
    for file in &seed.files {
        let path = &file.path;
        let below = path.strip_prefix("/etc/joinagent/");
        let is_inside = below.is_some_and(|it| it.split('/').all(|part| !matches!(part, "" | "." | "..")));
        assert!(is_inside, "{path:?} may be outside /etc/joinagent/");
        assert_plain(path);
        assert_eq!(file.mode & !0o755, 0, "{path} has too wide a mode");
        assert!(paths.insert(path), "{path} is written twice");
    }
}

fn logs(data: &[u8]) {
    let mut codes = BTreeSet::new();
    for fault in logs::explain(data).map(|it| it.faults).unwrap_or_default() {
        assert!(codes.insert(fault.code), "{} is named twice", fault.code);
        fault_block(&safe_fault(&fault), false, Palette { colour: false }).split('\n').for_each(assert_plain);
    }
    let text = String::from_utf8_lossy(data);
    // The daemon gives these any line, and `explain` only those with a sign.
    for line in text.lines() {
        std::hint::black_box((logs::message(line), logs::is_error(line)));
    }
    const PLANTED: &str = "p1anted0by0fuzz0";
    let shown = printable(&format!("{text} fuzzed.{PLANTED}"), usize::MAX);
    assert_plain(&shown);
    // Masking only adds asterisks, so it cannot make the planted text out of other text.
    assert!(text.contains(PLANTED) || !shown.contains(PLANTED), "what came before a token unmasked it");
}

fn divide(data: &[u8]) -> (&[u8], &[u8]) {
    memchr::memmem::find(data, DIVIDER).map_or((data, &[]), |at| (&data[..at], &data[at + DIVIDER.len()..]))
}

fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[track_caller]
fn assert_plain(text: &str) {
    assert!(!text.contains(char::is_control), "a control character in {text:?}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_passes_its_target() {
        for (name, target) in TARGETS {
            for entry in fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
                let path = entry.unwrap().path();
                // Shown only on a failure, where the last one is the culprit.
                println!("{}", path.display());
                target(&fs::read(path).unwrap());
            }
        }
    }
}
