//! Hides secrets by their shape, for texts whose secrets are not known beforehand.

use std::ops::Range;

const MASK: &str = "***";
const LONGEST_WORD: usize = 14;

/// How the names of secret settings end.
const SECRET_NAMES: [&str; 9] = [
    "token",
    "password",
    "passwd",
    "_secret",
    "-secret",
    "certificate-key",
    "certificatekey",
    "key-data",
    "joinkey",
];

/// Words that follow a secret's name in a sentence and are not its value.
const PROSE: &str = "\
    a an and are argument at bad both can cannot contains context could did does empty error expected \
    expired failed false file flag for found from has have if in instead invalid is it malformed may \
    missing must needs no none not null of on only open option or permission read rejected required \
    requires set should that the this to true unable unauthorized unexpected unknown use value was were \
    when will with";

/// Replaces tokens, passwords and private keys with `***`, and leaves prose about them alone.
pub fn mask_secrets(text: &str) -> String {
    // ASCII lower-casing keeps every offset valid for the original.
    let lower = text.to_ascii_lowercase();
    let mut secrets: Vec<Range<usize>> = private_keys(text)
        .chain(bootstrap_tokens(text))
        .chain(k3s_tokens(text))
        .chain(web_tokens(text))
        .chain(url_passwords(text))
        .chain(authorizations(text, &lower))
        .chain(short_flag_tokens(text))
        .chain(named_values(&lower))
        .filter(|range| !range.is_empty())
        .collect();
    secrets.sort_by_key(|range| range.start);
    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for range in secrets {
        if range.start >= done {
            masked.push_str(&text[done..range.start]);
            masked.push_str(MASK);
        }
        done = done.max(range.end);
    }
    masked + &text[done..]
}

/// The offsets just past each occurrence of `needle`.
fn ends<'a>(text: &'a str, needle: &'a str) -> impl Iterator<Item = usize> + 'a {
    text.match_indices(needle).map(|(at, _)| at + needle.len())
}

fn run(text: &str, start: usize, belongs: impl Fn(char) -> bool) -> Range<usize> {
    start..text[start..].find(|c| !belongs(c)).map_or(text.len(), |length| start + length)
}

/// An unquoted value, without the backslash of an escaped quote that may follow it.
fn bare_value(text: &str, start: usize) -> Range<usize> {
    let word = run(text, start, |c| !c.is_whitespace() && c != '"' && c != '\'');
    start..start + text[word].trim_end_matches(['\\', ',', ';']).len()
}

fn private_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    ends(text, "PRIVATE KEY-----").filter_map(|start| {
        let (_, label) = text[..start - "-----".len()].rsplit_once("-----")?;
        let end = text[start..].find("-----END").map_or(text.len(), |length| start + length);
        label.starts_with("BEGIN").then_some(start..end)
    })
}

/// `abcdef.0123456789abcdef`, of which the first part is a public name.
fn bootstrap_tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let belongs = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    ends(text, ".").filter_map(move |start| {
        let secret = run(text, start, belongs);
        let before = &text[..start - 1];
        let outside = before.trim_end_matches(belongs);
        // The letter of a `\n` or `\t` is not part of the name.
        let id_length = before.len() - outside.len();
        let is_id = id_length == 6 || (id_length == 7 && outside.ends_with('\\'));
        (is_id && secret.len() == 16).then_some(secret)
    })
}

/// `K10<CA hash>::<credentials>`.
fn k3s_tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    ends(text, "K10").filter_map(|start| {
        let hash = run(text, start, |c| c.is_ascii_alphanumeric() || c == '.');
        text[hash.end..].starts_with("::").then(|| bare_value(text, hash.end + 2))
    })
}

fn web_tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("eyJhbGci")
        .map(|(at, _)| run(text, at, |c| c.is_ascii_alphanumeric() || "-_.".contains(c)))
}

fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    ends(text, "://").filter_map(|start| {
        let authority = &text[run(text, start, |c| !c.is_whitespace() && c != '/' && c != '"')];
        let (credentials, _) = authority.rsplit_once('@')?;
        Some(start + credentials.find(':')? + 1..start + credentials.len())
    })
}

fn authorizations<'a>(text: &'a str, lower: &'a str) -> impl Iterator<Item = Range<usize>> {
    ["bearer ", "basic "].into_iter().flat_map(move |scheme| {
        ends(lower, scheme).filter_map(move |start| {
            let value = bare_value(text, start);
            let before = lower[..start - scheme.len()].trim_end_matches([' ', ':', '=', '"', '[', '\\']);
            let word = text[value.clone()].trim_end_matches(['.', ':', ')']);
            let is_encoded = word.len() >= 8 && word.chars().skip(1).any(|c| !c.is_ascii_lowercase());
            (before.ends_with("authorization") || is_encoded).then_some(value)
        })
    })
}

/// `-t` means the token only to k3s and RKE2.
fn short_flag_tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    ends(text, " -t ").filter_map(|start| {
        let command = text[..start].rsplit(['\n', ';', '|', '&']).next()?;
        let takes_token = ["k3s agent", "k3s server", "rke2 agent", "rke2 server"];
        takes_token.iter().any(|program| command.contains(program)).then(|| value_at(text, start).0)
    })
}

/// `--token X`, `token: X`, `K3S_TOKEN=X` and their like.
fn named_values(lower: &str) -> impl Iterator<Item = Range<usize>> {
    SECRET_NAMES.into_iter().flat_map(|name| ends(lower, name)).filter_map(|name_end| {
        let before =
            lower[..name_end].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let name = &lower[before.len()..name_end];
        let quotes = run(lower, name_end, |c| "\\\"'".contains(c));
        let gap = run(lower, quotes.end, |c| c == ' ' || c == '\t');
        let is_flag = name.starts_with("--");
        let past_spaces = |at| run(lower, at, |c| c == ' ' || c == '\t').end;
        let start = match lower[gap.end..].chars().next()? {
            '=' if gap.is_empty() => return Some(value_at(lower, gap.end + 1).0),
            '=' => past_spaces(gap.end + 1),
            // After a path, a colon brings an error and not a value.
            ':' if !name.contains('/') => past_spaces(gap.end + 1),
            // A command printed as a list: "--token", "X".
            ',' if is_flag && !quotes.is_empty() => past_spaces(gap.end + 1),
            _ if is_flag && quotes.is_empty() && !gap.is_empty() => gap.end,
            _ => return None,
        };
        let (value, quoted) = value_at(lower, start);
        let last_word = before.strip_suffix(' ').map(|it| it.rsplit(' ').next().unwrap_or(it));
        let is_in_sentence = match is_flag {
            // No command stands before it.
            true => before.is_empty() || last_word.is_some_and(|it| it.ends_with(':') || is_common(it)),
            false => {
                !name.contains(['_', '-'])
                    && lower[gap.end..].starts_with(':')
                    && last_word.is_some_and(is_word)
            }
        };
        (quoted || !is_prose(name, &lower[value.clone()], &lower[value.end..], is_in_sentence))
            .then_some(value)
    })
}

/// The value that starts here, and whether it is in quotes.
fn value_at(text: &str, start: usize) -> (Range<usize>, bool) {
    let opening = run(text, start, |c| c == '\\').end;
    let Some(quote) = text[opening..].chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        return (bare_value(text, start), false);
    };
    let delimiter = &text[start..opening + quote.len_utf8()];
    let line = run(text, opening + 1, |c| c != '\n');
    let inside = &text[line.clone()];
    let closing = inside.match_indices(delimiter).find(|&(at, _)| !inside[..at].ends_with('\\'));
    (line.start..closing.map_or(line.end, |(at, _)| line.start + at), true)
}

fn is_word(text: &str) -> bool {
    (1..=LONGEST_WORD).contains(&text.len()) && text.chars().all(|c| c.is_ascii_lowercase())
}

fn is_prose(name: &str, value: &str, after: &str, is_in_sentence: bool) -> bool {
    let word = value.trim_end_matches(['.', ':', ')']);
    let is_placeholder = ["--", "<", "${", "$("].iter().any(|start| value.starts_with(start));
    // `cluster.token: holds a space` is a complaint about a setting.
    let is_complaint = name.contains('.') && word.chars().all(char::is_alphabetic) && after.starts_with(' ');
    // As in `invalid token: signature mismatch`, or `--token holds a space`.
    let is_reason = is_in_sentence
        && is_word(word)
        && after.strip_prefix(' ').is_some_and(|it| it.starts_with(char::is_alphabetic));
    is_placeholder || is_complaint || is_reason || is_common(word)
}

fn is_common(word: &str) -> bool {
    PROSE.split_whitespace().any(|prose| prose == word)
}
