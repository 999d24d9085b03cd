//! Words a fault from the lines that showed it.

use super::matcher::fold;
use super::message::{journal_host, message};
use super::{facts, mask_secrets};
use crate::faults::{Code, Fault};

const EVIDENCE_LINES: usize = 3;
/// A long message keeps its start, which says what failed, and its end, which says why.
const HEAD_CHARS: usize = 200;
const TAIL_CHARS: usize = 200;

/// What the log has said about the two ends of the join.
#[derive(Default)]
pub struct Names {
    pub server: Option<String>,
    pub node: Option<String>,
    pub host: Option<String>,
}

pub fn fault<'a>(code: Code, lines: impl Iterator<Item = &'a String>, names: &Names) -> Fault {
    let lines: Vec<&String> = lines.take(2 * EVIDENCE_LINES).collect();
    let mut evidence: Vec<String> = Vec::new();
    let mut folded = Vec::new();
    for line in &lines {
        let text = mask_secrets(&message(line));
        folded.push(fold(&format!(" {text} ")));
        let text = shorten(text);
        if evidence.len() < EVIDENCE_LINES && !evidence.contains(&text) {
            evidence.push(text);
        }
    }
    let find = |fact: fn(&str) -> Option<&str>| folded.iter().rev().find_map(|text| fact(text));

    let entry = code.entry();
    let (detail, placeholder) = match code {
        Code::NodeNameTaken | Code::NodePasswordRejected => {
            // Only a rejected agent is sure to be writing about the machine that it runs on.
            let own_line = lines.iter().find(|line| line.contains("password rejected"));
            let host = own_line.and_then(|line| journal_host(line).or(names.host.as_deref()));
            let name = find(facts::node_name).or(names.node.as_deref()).or(host).map(str::to_ascii_lowercase);
            (name, Some("NAME"))
        }
        Code::AdvertisedAddressUnreachable => {
            let detail = find(facts::peer).map(|peer| match &names.server {
                Some(server) => format!("{peer}, learnt from {server}"),
                None => peer.to_owned(),
            });
            (detail, None)
        }
        Code::DnsUnresolved => {
            let mdns = names.server.as_deref().filter(|server| facts::is_multicast_name(server));
            let guess = mdns.map(|server| format!("probably {server}, as the agent does not use mDNS"));
            (find(facts::looked_up_name).map(str::to_owned).or(guess), None)
        }
        Code::ImagePullFailed => (find(facts::image).map(str::to_owned), Some("IMAGE")),
        Code::ServerUnreachable
        | Code::ServerNotReady
        | Code::ServerEndpointWrong
        | Code::MtuBlackhole
        | Code::TokenRejected
        | Code::CaMismatch
        | Code::TlsNameMismatch => {
            let server = find(facts::given_server).or(find(facts::peer)).or(names.server.as_deref());
            (server.map(str::to_owned), Some("SERVER:PORT"))
        }
        _ => (None, None),
    };
    let summary = match &detail {
        Some(detail) => mask_secrets(&format!("{} ({detail})", entry.title)),
        None => entry.title.to_owned(),
    };
    let fill = |text: &str| {
        placeholder
            .zip(detail.as_deref())
            .map_or_else(|| text.to_owned(), |(blank, value)| text.replace(blank, value))
    };
    Fault::new(code, summary)
        .evidence_lines(evidence)
        .remedy(fill(entry.remedy))
        .commands(entry.commands.iter().copied().map(fill))
}

pub fn shorten(text: String) -> String {
    let head_end = text.char_indices().nth(HEAD_CHARS).map(|(at, _)| at);
    let tail_start = text.char_indices().nth_back(TAIL_CHARS).map(|(at, _)| at);
    match head_end.zip(tail_start) {
        Some((head_end, tail_start)) if head_end < tail_start => {
            format!("{} [...] {}", &text[..head_end], &text[tail_start..])
        }
        _ => text,
    }
}
