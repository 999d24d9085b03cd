//! Every page of the manual: its links lead somewhere, and its commands, flags and keys exist.

use serde_json::Value;

use crate::pages::{self, manual, read};
use crate::{Image, command_lines};

/// Those of other programs.
const OTHER_FLAGS: &str = "--agent-token --disable-agent --hosts-dir --no-default-features --patches --selinux-relabel --skip-phases --with-node-id";

#[test]
fn every_link_leads_somewhere_and_every_page_is_linked() {
    let (mut broken, mut linked) = (Vec::new(), Vec::new());
    for page in manual() {
        for link in pages::links(&page) {
            let (path, anchor) = link.split_once('#').map_or((&*link, None), |(path, it)| (path, Some(it)));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            if !target.is_file() || anchor.is_some_and(|it| !pages::anchors(&target).contains(&it.to_owned()))
            {
                broken.push(format!("{page:?}: {link}"));
            }
            linked.extend(target.canonicalize());
        }
    }
    let orphans =
        Vec::from_iter(manual().into_iter().filter(|it| !linked.contains(&it.canonicalize().unwrap())));
    assert!(
        broken.is_empty() && orphans.len() == 1,
        "{broken:#?}, and only the README may be among {orphans:#?}"
    );
}

#[test]
fn every_command_and_flag_exists() {
    let help = [&command_lines::all_help(), include_str!("../../packaging/build"), OTHER_FLAGS].join(" ");
    let known = Vec::from_iter(help.split([' ', ',', '\n', '[']).filter(|it| it.starts_with("--")));
    let (mut unknown, mut calls) = (Vec::new(), 0);
    for page in manual() {
        let spans = pages::spans(&page);
        // The table of commands leaves the program's name out.
        let table = read(&page)
            .lines()
            .filter(|_| page.ends_with("commands.md"))
            .skip_while(|it| !it.starts_with("| `joinagent ...`"))
            .skip(2)
            .map_while(|it| Some(it.strip_prefix("| `")?.split('`').next()?.replace(['[', ']'], "")))
            .map(|it| format!("joinagent {it}"))
            .collect::<Vec<_>>();
        for call in
            command_lines::find(&[pages::blocks(&page, "sh"), spans.clone(), table].concat().join("\n"))
        {
            calls += 1;
            unknown.extend(
                command_lines::unknown_word(&call)
                    .filter(|it| *it != "...")
                    .map(|it| format!("{page:?}: {it} in {call:?}")),
            );
        }
        let flags =
            spans.iter().filter(|it| it.starts_with("--")).filter_map(|it| it.split([' ', '=']).next());
        unknown.extend(flags.filter(|it| !known.contains(it)).map(|it| format!("{page:?}: {it}")));
    }
    assert!(unknown.is_empty() && calls > 100, "of {calls} calls: {unknown:#?}");
}

/// Below a map whose keys are free, anything goes.
fn has_key(schema: &Value, node: &Value, path: &[&str]) -> bool {
    let Some((key, rest)) = path.split_first() else { return true };
    match (node["$ref"].as_str(), node.get("properties")) {
        (Some(target), _) => has_key(schema, schema.pointer(&target[1..]).unwrap(), path),
        (_, Some(keys)) => keys.get(key).is_some_and(|it| has_key(schema, it, rest)),
        _ => node["type"] == "object",
    }
}

#[test]
fn every_key_exists() {
    let schema: Value = serde_json::from_str(&Image::new().agent(&["config", "schema"]).1).unwrap();
    assert!(
        has_key(&schema, &schema, &["network", "proxy", "http"])
            && !has_key(&schema, &schema, &["network", "proxi"])
    );
    let (mut unknown, mut keys) = (Vec::new(), 0);
    for page in manual() {
        for span in pages::spans(&page) {
            let path = Vec::from_iter(span.split([':', ' ', '[']).next().unwrap().split('.'));
            let is_file = ["yaml", "log", "conf", "sh"].contains(path.last().unwrap());
            if path.len() > 1 && !is_file && schema["properties"].get(path[0]).is_some() {
                keys += 1;
                unknown.extend((!has_key(&schema, &schema, &path)).then(|| format!("{page:?}: {span}")));
            }
        }
    }
    assert!(unknown.is_empty() && keys > 60, "of {keys} keys: {unknown:#?}");
}
