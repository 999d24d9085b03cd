//! Takes a line out of the layers that journals, loggers and provisioners wrap it in.

use crate::faults::secret::is_hidden;

/// The escape character, and how JSON, rsyslog and `cat -v` spell it.
const ESCAPES: [&str; 5] = ["\x1b[", "\\u001b[", "\\x1b[", "#033[", "^[["];

/// The human part of a line, without prefixes, logger fields, colours or control characters.
pub fn message(line: &str) -> String {
    let plain = without_colours(line);
    let body = without_prefixes(&plain);
    let body = klog_body(body).or_else(|| terminal_logrus_body(body)).unwrap_or(body);
    let text = structured(body).or_else(|| json_message(body)).unwrap_or_else(|| body.to_owned());
    let words = text.split(|c: char| c.is_whitespace() || is_hidden(c)).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// Whether the program that wrote the line marked it as an error, or worse.
pub fn is_error(line: &str) -> bool {
    let plain = without_colours(line);
    let body = without_prefixes(&plain);
    if klog_body(body).is_some() {
        return body.starts_with(['E', 'F']);
    }
    let body = body.to_ascii_lowercase();
    // systemctl says this at every start of a healthy agent.
    if body.starts_with("failed to get unit file state") {
        return false;
    }
    let level = body.split_once("level=").or_else(|| body.split_once("\"level\":\""));
    let starts = ["error", "erro[", "fatal", "fata[", "panic", "pani[", "[error", "[fatal", "e: ", "failed "];
    starts.iter().any(|start| body.starts_with(start))
        || match level {
            Some((_, level)) => ["error", "fatal", "panic"].iter().any(|bad| level.starts_with(bad)),
            None => {
                !body.starts_with("[warning") && [": error: ", ": fatal: "].iter().any(|m| body.contains(m))
            }
        }
}

/// The machine named in a journal or syslog prefix.
pub fn journal_host(line: &str) -> Option<&str> {
    let (host, _) = host_and_body(after_timestamp(line.trim_start())?)?;
    super::facts::is_host_name(host).then_some(host)
}

fn without_colours(line: &str) -> String {
    let mut text = line.to_owned();
    for escape in ESCAPES {
        if let Some((before, after)) = text.split_once(escape) {
            let tails = after.split(escape).map(|part| {
                let part = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == '?');
                part.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(part)
            });
            text = [before].into_iter().chain(tails).collect();
        }
    }
    text
}

fn without_prefixes(line: &str) -> &str {
    let mut rest = line;
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || "│╷╵\u{feff}".contains(c));
        let stripped = after_provisioner(rest)
            .or_else(|| after_timestamp(rest).map(|rest| host_and_body(rest).map_or(rest, |(_, body)| body)))
            .or_else(|| after_program(rest))
            .or_else(|| ["MESSAGE=", "stderr F ", "stdout F "].iter().find_map(|p| rest.strip_prefix(p)));
        match stripped {
            Some(shorter) => rest = shorter,
            None => return rest,
        }
    }
}

fn after_provisioner(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once(' ')?;
    ["(remote-exec):", "(local-exec):", "| "].iter().find_map(|mark| rest.trim_start().strip_prefix(mark))
}

/// Skips a date and time in any of journalctl's styles, or the kernel's `[  12.345678]`.
fn after_timestamp(text: &str) -> Option<&str> {
    let is_numeric = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_digit())
            && word.chars().all(|c| c.is_ascii_digit() || ":.,-+/TZ".contains(c))
    };
    if let Some((uptime, rest)) = text.strip_prefix('[').and_then(|inner| inner.split_once(']')) {
        return is_numeric(uptime.trim()).then(|| rest.trim_start());
    }
    let mut rest = text;
    let mut awaits_day = false;
    for _ in 0..4 {
        let (word, after) = rest.split_once(' ')?;
        rest = after.trim_start();
        if !awaits_day && is_numeric(word) && super::facts::time_of_day(word).is_some() {
            return Some(["UTC ", "- "].iter().find_map(|extra| rest.strip_prefix(extra)).unwrap_or(rest));
        }
        // Months and weekdays come in any language, but always short.
        awaits_day = !is_numeric(word);
        if awaits_day && word.chars().count() > 4 {
            return None;
        }
    }
    None
}

/// Splits `host program[12]: body`, in which syslog may leave the number out.
fn host_and_body(text: &str) -> Option<(&str, &str)> {
    let (host, rest) = text.split_once(' ')?;
    let (program, body) = rest.split_once(' ')?;
    let is_prose = ["error", "failed", "fatal"].iter().any(|word| host.eq_ignore_ascii_case(word));
    (program.ends_with(':') && super::facts::is_host_name(host) && !is_prose).then_some((host, body))
}

/// Skips `program[12]:` and cloud-init's `module.py[WARNING]:`.
fn after_program(text: &str) -> Option<&str> {
    let (word, rest) = text.split_once(' ')?;
    let (name, tag) = word.strip_suffix("]:")?.split_once('[')?;
    (!name.is_empty() && (name.ends_with(".py") || tag.parse::<u32>().is_ok())).then_some(rest)
}

fn klog_body(text: &str) -> Option<&str> {
    let (date, rest) = text.strip_prefix(['I', 'W', 'E', 'F'])?.split_once(' ')?;
    let is_date = date.len() == 4 && date.bytes().all(|byte| byte.is_ascii_digit());
    is_date.then(|| rest.split_once("] ").map_or(rest, |(_, body)| body))
}

fn terminal_logrus_body(text: &str) -> Option<&str> {
    let (level, rest) = text.split_once('[')?;
    let is_level = ["DEBU", "INFO", "WARN", "ERRO", "FATA", "PANI"].contains(&level);
    rest.split_once(']').filter(|_| is_level).map(|(_, body)| body)
}

/// Turns logrus's `level=x msg="a" error="b"` and klog's `"a" err="b"` into `a: b`.
fn structured(body: &str) -> Option<String> {
    let quoted = match body.split_once("msg=") {
        Some((fields, rest)) if fields.split_whitespace().all(|field| field.contains('=')) => rest,
        _ if body.starts_with('"') => body,
        _ => return None,
    };
    let Some(opened) = quoted.strip_prefix('"') else { return Some(quoted.to_owned()) };
    let (mut text, rest) = unquote(opened);
    let (fields, error) =
        rest.split_once(" err=\"").or_else(|| rest.split_once(" error=\"")).unwrap_or((rest, ""));
    let (error, more_fields) = unquote(error);
    if !error.is_empty() {
        text = format!("{text}: {error}");
    }
    Some(text + fields + more_fields)
}

fn json_message(body: &str) -> Option<String> {
    let record: serde_json::Value = serde_json::from_str(body).ok()?;
    let field = |names: [&str; 2]| names.into_iter().find_map(|name| record.get(name)?.as_str());
    let text = field(["msg", "message"])?;
    Some(field(["err", "error"]).map_or_else(|| text.to_owned(), |error| format!("{text}: {error}")))
}

/// Reads a Go or JSON string from just after its opening quote, and returns it with what follows.
///
/// A JSON parser would refuse what logs are full of: strings that were cut short, and strings
/// whose inner quotes lost their backslashes on the way through a web page.
pub fn unquote(text: &str) -> (String, &str) {
    let mut out = String::new();
    let mut rest = text;
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest.as_bytes()) {
        out.push_str(&rest[..at]);
        let after = &rest[at + 1..];
        if rest.as_bytes()[at] == b'"' {
            if closes_string(after) {
                return (out, after);
            }
            out.push('"');
            rest = after;
            continue;
        }
        let mut chars = after.chars();
        let escaped = chars.next();
        rest = chars.as_str();
        let code_point = || char::from_u32(u32::from_str_radix(rest.get(..4)?, 16).ok()?);
        match (escaped, escaped.filter(|&c| c == 'u').and_then(|_| code_point())) {
            (_, Some(c)) => {
                out.push(c);
                rest = &rest[4..];
            }
            (Some('n' | 'r'), _) => out.push('\n'),
            (Some('t'), _) => out.push('\t'),
            (other, _) => out.extend(other),
        }
    }
    out.push_str(rest);
    (out, "")
}

fn closes_string(after: &str) -> bool {
    match after.as_bytes() {
        [] | [b' ' | b',' | b']' | b'}', ..] => true,
        [b':', value @ ..] => !value.trim_ascii_start().first().is_some_and(u8::is_ascii_alphabetic),
        _ => false,
    }
}
