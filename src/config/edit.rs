//! Edits somebody else's YAML file, and keeps its comments and layout.

use serde_json::{Value, json};

/// `text`, changed so that it parses to `wanted`. What cannot be edited in place is written anew,
/// below its comments. `None` if `text` is not YAML.
pub fn yaml_with(text: &str, wanted: &Value) -> Option<String> {
    let current = parse(text)?;
    if current == *wanted {
        return Some(text.to_owned());
    }
    let (mark, text) = text.split_at(text.len() - text.trim_start_matches('\u{feff}').len());
    let lines: String = text.lines().flat_map(|line| [line, "\n"]).collect();
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    [edit(&lines, &current, wanted), rewrite(&lines, wanted, 0)]
        .map(|edited| format!("{mark}{}", edited.replace('\n', newline)))
        .into_iter()
        .find(|edited| parse(edited).as_ref() == Some(wanted))
}

fn parse(text: &str) -> Option<Value> {
    serde_yaml::from_str(text.trim_start_matches('\u{feff}')).ok()
}

/// `None` for a line that holds no data.
fn indent_of(line: &str) -> Option<usize> {
    let content = line.trim_start();
    let is_data = !content.is_empty() && !["#", "---", "..."].iter().any(|it| content.starts_with(it));
    is_data.then(|| line.len() - content.len())
}

/// The entries of a block map or list, each with the comments above it, and the comments below the last.
fn entries(block: &str, indent: usize, is_list: bool) -> (Vec<String>, String) {
    let (mut entries, mut comments) = (Vec::<String>::new(), String::new());
    for line in block.split_inclusive('\n') {
        comments += line;
        let is_first = indent_of(line) == Some(indent) && line.trim_start().starts_with('-') == is_list;
        match entries.last_mut() {
            _ if indent_of(line).is_none() => {}
            Some(entry) if !is_first => *entry += &std::mem::take(&mut comments),
            _ => entries.push(std::mem::take(&mut comments)),
        }
    }
    (entries, comments)
}

fn edit(block: &str, current: &Value, wanted: &Value) -> String {
    let indent = block.lines().find_map(indent_of).unwrap_or(0);
    let (mut entries, below) = entries(block, indent, wanted.is_array());
    let mut edited = String::new();
    for item in wanted.as_array().into_iter().flatten() {
        let kept = entries.iter().position(|entry| parse(entry) == Some(json!([item])));
        edited += &kept.map_or_else(|| rewrite("", &json!([item]), indent), |at| entries.remove(at));
    }
    let mut missing = wanted.as_object().cloned().unwrap_or_default();
    for entry in entries {
        let above: usize =
            entry.split_inclusive('\n').take_while(|it| indent_of(it).is_none()).map(str::len).sum();
        let (head, body) = entry.split_at(entry[above..].find('\n').map_or(above, |end| above + end + 1));
        let first =
            parse(head).or_else(|| parse(&entry)).and_then(|it| it.as_object()?.clone().into_iter().next());
        let is_removed = first.as_ref().is_some_and(|(key, _)| wanted.get(key).is_none());
        edited += &match first.and_then(|(key, inline)| Some((missing.remove_entry(&key)?, inline))) {
            None if wanted.is_array() || is_removed => comments(&entry, indent),
            Some(((key, value), inline)) if current[&key] != value => {
                match (inline.is_null(), &current[&key], &value) {
                    (true, old @ Value::Object(_), Value::Object(_)) => {
                        head.to_owned() + &edit(body, old, &value)
                    }
                    (true, old @ Value::Array(_), Value::Array(items)) if !items.is_empty() => {
                        head.to_owned() + &edit(body, old, &value)
                    }
                    _ => rewrite(&entry, &json!({key: value}), indent),
                }
            }
            _ => entry,
        };
    }
    missing.retain(|key, value| current.get(key) != Some(value));
    let added = if missing.is_empty() { String::new() } else { rewrite("", &missing.into(), indent) };
    if edited.is_empty() { below + &added } else { edited + &added + &below }
}

fn rewrite(old: &str, value: &Value, indent: usize) -> String {
    let text = serde_yaml::to_string(value).unwrap_or_default();
    text.lines().fold(comments(old, indent), |text, line| format!("{text}{:indent$}{line}\n", ""))
}

/// Each on a line of its own. A `#` starts a comment if the text means the same without it.
fn comments(text: &str, indent: usize) -> String {
    let comment = |line: &str| {
        let is_comment = |at: usize| parse(&text.replacen(line, &line[..at], 1)) == parse(text);
        let at = line.match_indices('#').map(|(at, _)| at).find(|&at| is_comment(at))?;
        Some(format!("{:indent$}{}\n", "", &line[at..]))
    };
    text.lines().filter_map(comment).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_untouched_lines_stay() {
        let cases = [
            ("", "{a: {b: [x]}}", "a:\n  b:\n  - x\n"),
            ("a: \"0\"\nb: 1 # one\n", "{a: '0'}", "a: \"0\"\n# one\n"),
            ("# top", "{a: 1}", "# top\na: 1\n"),
            ("---\nz: 'q' # one\n\n# end\n", "{a: 1, z: q}", "---\nz: 'q' # one\na: 1\n\n# end\n"),
            ("a: # one\r\n    b: 1\r\n", "{a: {b: 1, c: 2}}", "a: # one\r\n    b: 1\r\n    c: 2\r\n"),
            ("a:\n  p: 'x #y' # one\nb: \"q\"", "{a: {p: z}, b: q}", "a:\n  # one\n  p: z\nb: \"q\"\n"),
            ("a:\n  - \"x\" # one\n  - y # two\n", "{a: [w, x]}", "a:\n  - w\n  - \"x\" # one\n  # two\n"),
            ("a: {b: 1} # one\nc: [ 1 ]\n", "{a: {b: 2}, c: [1]}", "# one\na:\n  b: 2\nc: [ 1 ]\n"),
            ("a: &s [x]\nb: *s\n", "{a: [x], b: [x], c: 1}", "a: &s [x]\nb: *s\nc: 1\n"),
            ("a: &s [x]\nb: *s # one\n", "{a: [w], b: [x]}", "# one\na:\n- w\nb:\n- x\n"),
            ("# one\n{\"a\": 1}\n", "{a: 1, b: 2}", "# one\na: 1\nb: 2\n"),
        ];
        for (text, wanted, expected) in cases {
            assert_eq!(yaml_with(text, &parse(wanted).unwrap()).unwrap(), expected, "{text:?}");
        }
        assert_eq!(yaml_with("a: [", &json!({"a": 1})), None);
    }
}
