use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use serde_json::json;

use super::*;

const PLAIN: &str = "#cloud-config\nhostname: vm-1\nwrite_files:\n- path: /etc/joinagent/a\n  content: one\n";

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// Each part is its headers and its body.
fn mime(boundary: &str, parts: &[(&str, &str)]) -> String {
    let parts: String =
        parts.iter().map(|(head, body)| format!("--{boundary}\r\n{head}\r\n\r\n{body}\r\n")).collect();
    format!(
        "Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\r\n\r\n{parts}--{boundary}--\r\n"
    )
}

fn listed(mut config: CloudConfig) -> Result<Vec<String>, DataError> {
    let line = |file: File| {
        format!("{} {:o} {}", &file.path[15..], file.mode, String::from_utf8_lossy(&file.content))
    };
    Ok(config.files()?.into_iter().map(line).collect())
}

fn files_in(bytes: impl AsRef<[u8]>) -> Result<Vec<String>, DataError> {
    listed(decode(bytes.as_ref())?)
}

#[test]
fn every_wrapping_gives_the_same_name_and_files() {
    let config = "Content-Type: text/cloud-config";
    let script = ("Content-Type: text/x-shellscript", "#!/bin/sh\nhostname: other");
    let terraform = mime("B", &[script, (config, PLAIN)]);
    let packed = base64(gzip(PLAIN.as_bytes()));
    let (inner_head, inner_body) = terraform.split_once("\r\n\r\n").unwrap();
    let archive = json!(["#!/bin/sh", {"content": PLAIN.replace("#cloud-config", "")}]);
    let texts = [
        PLAIN.to_owned(),
        format!("\u{feff}\n{}", PLAIN.replace('\n', "\r\n")),
        PLAIN.replace("hostname", "hostname: first\nhostname"),
        base64(PLAIN),
        base64(gzip(terraform.as_bytes())) + "\n",
        terraform.replace("--B--", "--B"),
        mime("A", &[(inner_head, inner_body)]),
        mime("A", &[("Content-Type: application/x-gzip\nContent-Transfer-Encoding: base64", &packed)]),
        mime("A", &[("Content-Type: text/plain", PLAIN)]),
        mime("A", &[(config, &PLAIN.replace("#cloud-config", ""))]),
        mime("A", &[(config, PLAIN), (config, "a: [not yaml")]),
        format!("#cloud-config-archive\n{archive}"),
        format!("## template: jinja\n{PLAIN}{{# c #}}\nfqdn: {{{{ v1.region }}}}.{{{{ x }}}}"),
    ];
    let utf16 = PLAIN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([gzip(terraform.as_bytes()), utf16]) {
        let shown = String::from_utf8_lossy(&bytes);
        assert_eq!(decode(&bytes).unwrap().host_name().as_deref(), Some("vm-1"), "{shown}");
        assert_eq!(files_in(&bytes).unwrap(), ["a 600 one"], "{shown}");
    }
}

#[test]
fn parts_merge_as_in_cloud_init() {
    let second = "#cloud-config\nwrite_files: [{path: /etc/joinagent/b, content: two}]\n";
    let (a, b) = ("a 600 one", "b 600 two");
    let as_list =
        "merge_how: [{name: list, settings: [append]}, {name: dict, settings: [no_replace, recurse_list]}]";
    for (header, key, expected) in [
        ("", "", vec![b]),
        ("\nX-Merge-Type: list(append)+dict(recurse_array)+str()", "", vec![a, b]),
        ("\nMerge-Type: list(prepend)+dict(no_replace,recurse_list)", "", vec![b, a]),
        ("", as_list, vec![a, b]),
        ("", "merge_how: list(append)+dict()", vec![a]),
        ("", "merge_how: list(append)+dict(replace,recurse_list)", vec![b]),
    ] {
        let head = "Content-Type: text/cloud-config";
        let both = mime("B", &[(head, PLAIN), (&format!("{head}{header}"), &format!("{second}{key}"))]);
        assert_eq!(files_in(both).unwrap(), expected, "{header}{key}");
    }
}

#[test]
fn the_users_files_displace_the_vendors_with_a_note() {
    let over_plain = |user: &str| decode(user.as_bytes()).unwrap().over(decode(PLAIN.as_bytes()).unwrap());
    assert_eq!(listed(over_plain("#cloud-config\nhostname: a")).unwrap(), ["a 600 one"]);
    let displaced = over_plain("#cloud-config\nwrite_files: [{path: /etc/motd}]");
    assert!(displaced.notes[0].contains("displaces"));
    assert!(listed(displaced).unwrap().is_empty());
}

#[test]
fn entries_have_encodings_modes_and_an_order() {
    let (two, packed) = (base64("two"), base64(gzip(b"three")));
    let text = format!(
        "#cloud-config
write_files:
- {{path: /etc/joinagent/a, content: ' last', append: yes, defer: true, permissions: 0640}}
- &first {{path: //etc/./joinagent/a, content: '!!binary first', permissions: '0644'}}
- {{path: /etc/joinagent/b, content: {two}, encoding: B64, permissions: '4777'}}
- {{path: /etc/joinagent/c, content: {packed}, encoding: gz+b64, permissions: 256}}
- {{path: /etc/joinagent/d, content: !!binary {packed}, encoding: gzip}}
- {{path: /etc/joinagent/e, content: !!binary {two}}}
- {{<<: *first, path: /etc/joinagent/f, content: }}
- {{path: /etc/joinagent/../shadow, content: x}}
- {{path: /etc/joinagent.bak/a, content: x, encoding: unknown}}
"
    );
    let expected =
        ["a 640 !!binary first last", "b 755 two", "c 400 three", "d 600 three", "e 600 two", "f 644 "];
    assert_eq!(files_in(&text).unwrap(), expected);
    let mut config = decode(text.as_bytes()).unwrap();
    config.files().unwrap();
    assert!(config.notes[0].starts_with("/etc/joinagent/../shadow is refused"));
}

#[test]
fn jinja_gives_only_what_does_not_depend_on_it() {
    let name = |text: &str| {
        decode(format!("## template: jinja\n#cloud-config\n{text}").as_bytes()).unwrap().host_name()
    };
    assert_eq!(name("hostname: {{ v1.local_hostname }}-a"), None);
    assert_eq!(name("hostname: a\n{% if x %}\nhostname: b\n{%- endif %}\n").unwrap(), "a");
    assert_eq!(name("hostname: {{ never closed"), None);
}

#[test]
fn what_would_lose_our_files_is_an_error_that_quotes_nothing() {
    let (secret, packed) = ("s3cr3t", gzip(PLAIN.as_bytes()));
    let with = |content: &str| PLAIN.replace("content: one", &content.replace('@', secret)).into_bytes();
    let jinja = |content: &str| [b"## template: jinja\n".to_vec(), with(content)].concat();
    for (bytes, expected) in [
        (with("content: \"@"), "not valid YAML at line"),
        (with("content: '@!'\n  encoding: b64"), "entry for /etc/joinagent/a: it is not valid base64"),
        (with("content: @\n  encoding: @"), "its encoding is none of"),
        (with("content: {token: @}"), "content is malformed"),
        (with("permissions: @"), "permissions is malformed"),
        (with("source: {uri: 'https://@'}"), "its source fetched"),
        (jinja("content: @{{ a }}"), "Jinja"),
        (jinja("content: @{% if a %}b{% endif %}"), "Jinja"),
        (packed[..packed.len() - 9].to_vec(), "not valid gzip"),
    ] {
        let message = files_in(bytes).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains(secret), "{message}");
    }
}

#[test]
fn what_only_cloud_init_does_is_noted() {
    for (text, expected) in [
        ("#include\nhttps://example.com/more", "#include"),
        ("#!/bin/sh\necho > /etc/joinagent/a", "runs scripts"),
        ("#cloud-config\nruncmd: [joinagent join --server a]", "runcmd"),
        (&PLAIN[1..], "does not begin with #cloud-config"),
    ] {
        assert!(decode(text.as_bytes()).unwrap().notes[0].contains(expected), "{text}");
    }
    assert!(decode(b"#!/bin/sh\necho \xff").unwrap().notes.is_empty());
}

#[test]
fn size_depth_and_number_are_capped() {
    let big = base64(gzip(&vec![b'#'; LARGEST_FILE]));
    let aliases: String =
        (1..30).map(|it| format!("l{it}: &l{it} [*l{0}, *l{0}, *l{0}]\n", it - 1)).collect();
    let head = "Content-Type: text/plain";
    for (bytes, expected) in [
        (vec![b'#'; LARGEST_FILE + 1], DataError::TooLarge),
        (gzip(&vec![0; LARGEST_FILE + 1]), DataError::TooLarge),
        ((0..9).fold(PLAIN.into(), |bytes: Vec<u8>, _| gzip(&bytes)), DataError::TooDeep),
        (mime("B", &[(head, big.as_str()); 5]).into(), DataError::UnpacksTooFar),
        (mime("B", &[(head, "#"); 300]).into(), DataError::TooMany("parts")),
    ] {
        assert_eq!(files_in(bytes), Err(expected));
    }
    assert!(matches!(files_in(format!("{PLAIN}l0: &l0 x\n{aliases}")), Err(DataError::Yaml(_))));
}

proptest! {
    #![proptest_config(crate::properties::seeded())]

    #[test]
    fn damaged_data_never_panics_or_leaves_our_directory(at in 0..300usize, cut in 0..20usize, new: Vec<u8>) {
        let mut bytes = mime("B", &[("Content-Type: text/jinja2", &format!("## template: jinja\n{PLAIN}"))]).into_bytes();
        bytes.splice(at.min(bytes.len())..(at + cut).min(bytes.len()), new.into_iter().take(4));
        for file in decode(&bytes).and_then(|mut config| config.files()).unwrap_or_default() {
            prop_assert!(file.path.starts_with("/etc/joinagent/") && !file.path.contains("/../"));
        }
    }
}
