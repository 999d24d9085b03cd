use std::io::{self, Read, Write};

use flate2::write::GzEncoder;
use proptest::prelude::*;
use serde_json::json;

use super::super::ReadError;
use super::explain;
use crate::faults::Code;

/// An earlier fault, its end, and a later fault: wrong line ends or order give another result.
const LOG: &str =
    "[ERROR Swap]: on\nSuccessfully registered node w7\nflannel: node \"w7\" pod cidr not assigned\n";
const EVIDENCE: &str = "flannel: node \"w7\" pod cidr not assigned";

#[track_caller]
fn assert_read(input: impl AsRef<[u8]>) {
    let faults = explain(input.as_ref()).unwrap();
    assert_eq!(faults.iter().map(|fault| fault.code).collect::<Vec<_>>(), [Code::PodCidrUnassigned]);
    assert_eq!(faults[0].evidence, [EVIDENCE]);
}

fn each_line(wrap: impl Fn(&str) -> String) -> String {
    LOG.lines().map(|line| wrap(line) + "\n").collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn line_ends_and_encodings() {
    for text in [LOG, &LOG.replace('\n', "\r\n"), &LOG.replace('\n', "\r"), LOG.trim_end()] {
        for text in [text, &format!("\u{feff}{text}")] {
            assert_read(text);
            assert_read(utf16(text, u16::to_le_bytes));
            assert_read(utf16(text, u16::to_be_bytes));
        }
    }
    assert_read([b"caf\xe9 \xff\n", LOG.as_bytes()].concat());
    assert_read([&[0; 5000][..], b"\n", LOG.as_bytes()].concat());
}

#[test]
fn gzip_whole_joined_and_cut() {
    assert_read(gzip(LOG.as_bytes()));
    assert_read(gzip(&utf16(LOG, u16::to_le_bytes)));
    assert_read([gzip(&LOG.as_bytes()[..30]), gzip(&LOG.as_bytes()[30..])].concat());
    assert_read(
        [gzip(&LOG.as_bytes()[..30]), vec![0; 9000], gzip(&LOG.as_bytes()[30..]), vec![0; 512]].concat(),
    );
    let padding: String = (0..20_000).map(|n| format!("line {n}\n")).collect();
    let packed = gzip(format!("{LOG}{padding}").as_bytes());
    assert_read(&packed[..packed.len() / 2]);
    assert!(matches!(explain(&packed[..5]), Err(ReadError::Io(_))));
}

#[test]
fn journal_json() {
    let record =
        |message| json!({"MESSAGE": message, "_CMDLINE": "echo --token is required", "PRIORITY": "6"});
    let coloured = |line: &str| json!(format!("\x1b[31m{line}\x1b[0m").into_bytes());
    assert_read(each_line(|line| record(json!(line)).to_string()));
    assert_read(each_line(|line| format!("{:#}", record(json!(line)))));
    assert_read(each_line(|line| record(coloured(line)).to_string()));
    assert_read(each_line(|line| format!("{:#}", record(coloured(line)))));
    assert_read(json!(LOG.lines().map(|line| record(json!(line))).collect::<Vec<_>>()).to_string());
    assert_read(each_line(|line| json!({"log": line, "stream": "stderr"}).to_string()));
}

#[test]
fn journal_export() {
    let binary = |name: &str, value: &str| {
        [name.as_bytes(), b"\n", &(value.len() as u64).to_le_bytes(), value.as_bytes(), b"\n"].concat()
    };
    assert_read(each_line(|line| format!("__CURSOR=s\n_CMDLINE=--token is required\nMESSAGE={line}\n")));
    let other = binary("COREDUMP", "\0\nMESSAGE=--token is required\n");
    assert_read([&b"__CURSOR=s\n"[..], &binary("MESSAGE", LOG), &other].concat());
}

#[test]
fn a_journal_records_host_names_the_node() {
    let json = json!({"MESSAGE": "Node password rejected", "_HOSTNAME": "w7"}).to_string();
    for log in [&json, "__CURSOR=s\nMESSAGE=Node password rejected\n_HOSTNAME=w7\n"] {
        assert!(explain(log.as_bytes()).unwrap()[0].remedy.contains("delete node w7"), "{log}");
    }
}

#[test]
fn provisioners() {
    assert_read(each_line(|line| format!("\x1b[1mnull_resource.w[\"a\"] (remote-exec):\x1b[0m {line}")));
    assert_read(each_line(|line| format!("[   12.345678] cloud-init[900]: {line}")));
    let result = json!({"changed": true, "rc": 1, "stderr": LOG, "stdout": ""});
    assert_read(format!("fatal: [w7]: FAILED! => {result}"));
    assert_read(format!("fatal: [w7]: FAILED! => {result:#}"));
}

#[test]
fn progress_on_stdout_does_not_cancel_the_error_printed_before_it() {
    let result = json!({
        "stderr": "\t[WARNING Hostname]: x\nunable to fetch the kubeadm-config ConfigMap: Unauthorized",
        "stdout": "[preflight] Running pre-flight checks\n[preflight] Reading configuration from the cluster...",
    });
    let faults = explain(format!("fatal: [w7]: FAILED! => {result}").as_bytes()).unwrap();
    assert_eq!(faults[0].code, Code::TokenRejected);
}

#[test]
fn a_sign_is_found_anywhere_in_a_huge_line() {
    for offset in [8 * 1024 - 5, 3 * 1024 * 1024 + 100_000] {
        let line = io::repeat(b'x').take(offset).chain(&b" pod cidr not assigned "[..]);
        let faults = explain(line.chain(io::repeat(b'y').take(20_000))).unwrap();
        assert_eq!(faults[0].code, Code::PodCidrUnassigned);
    }
}

#[test]
fn empty_input_is_no_fault_and_other_files_are_refused_by_name() {
    assert_eq!(explain(io::empty()).unwrap(), []);
    let refusal = |input: &[u8]| explain(input).unwrap_err().to_string();
    assert!(refusal(b"\x28\xb5\x2f\xfd....").contains("zstdcat"));
    assert!(refusal(b"\xfd7zXZ\0....").contains("xzcat"));
    assert!(refusal(b"LPKSHHRH....").contains("journalctl --file"));
    assert!(refusal(&(0..=255).cycle().take(9000).collect::<Vec<u8>>()).contains("binary"));
}

proptest! {
    #![proptest_config(crate::properties::seeded())]

    #[test]
    fn debris_before_a_log_does_not_hide_it(
        debris in r#"("MESSAGE"|"stderr"|msg=|\\u00|\[|\]|"|\\|:| |é|│|10:00:00|E0101|token|\x1b|\n|1,){0,40}"#,
    ) {
        assert_read(format!("log\n{debris} [ERROR Swap] {debris}\n{LOG}"));
    }
}
