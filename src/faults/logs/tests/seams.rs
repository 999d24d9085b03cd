use super::explain;
use super::{codes, faults};
use crate::faults::Code::*;

const FAILURE: &str = "error execution phase preflight: couldn't validate the identity of the API Server:";

#[test]
fn a_reason_that_was_wrapped_onto_the_next_lines_is_read() {
    let at_a_space = format!("{FAILURE}\nGet \"https://api.example/x\": net/http: TLS\nhandshake timeout");
    assert_eq!(codes(&at_a_space), [MtuBlackhole]);
    let within_a_word = format!("{FAILURE} could not fi\nnd a JWS signature");
    assert_eq!(codes(&within_a_word), [TokenRejected]);
    assert!(faults(&within_a_word)[0].evidence[0].ends_with("could not find a JWS signature"));
}

#[test]
fn a_new_message_is_not_taken_for_the_rest_of_the_last() {
    let cut = "failed to get CA certs: Get \"https://127.0.0.1:64";
    assert_eq!(codes(&format!("{cut}\n404 Not Found")), [ServerEndpointWrong]);
    for rest in [
        ">\n404 Not Found",
        "\n10:00:00 404 Not Found",
        "\n$ curl x\n404 Not Found",
        "\na\nb\nc\nd\ne\nf\ng\nh\n404 Not Found",
    ] {
        assert_eq!(codes(&format!("{cut}{rest}")), [ServerUnreachable], "{rest}");
    }
}

#[test]
fn a_warning_on_the_same_line_as_an_error_stays_a_warning() {
    let warning = "[WARNING Hostname]: hostname \"w7\": lookup w7 on 127.0.0.53:53: no such host";
    assert_eq!(codes(&format!("{warning} {FAILURE} could not find a JWS signature")), [TokenRejected]);
    assert_eq!(codes(&format!("[ERROR Port-10250]: in use {warning}")), [PortInUse]);
}

#[test]
fn a_message_that_wraps_before_it_shows_a_failure_is_read() {
    let wrapped = "10:00:00 level=error msg=\"port :6444 could not\nbe had: address already\nin use\"";
    assert_eq!(codes(wrapped), [PortInUse]);
    let closed = wrapped.replace("could not", "could not\"");
    assert_eq!(codes(&closed), []);
}

#[test]
fn an_ansible_result_that_lost_its_start_is_read() {
    let excerpts = [
        r#"al errors occurred:\n\t[ERROR Swap]: on", "stdout": "", "stdout_lines": []}"#,
        r#"rn code", "rc": 1, "stderr": "[ERROR Swap]: on", "stdout": ""}"#,
        r#"derr": "[ERROR Swap]: on", "stdout": ""}"#,
    ];
    for excerpt in excerpts {
        let found: Vec<_> = explain(excerpt.as_bytes()).unwrap().iter().map(|fault| fault.code).collect();
        assert_eq!(found, [SwapEnabled], "{excerpt}");
    }
}

#[test]
fn a_journal_line_is_read_at_whatever_width_a_terminal_wrapped_it() {
    let start = "Mar 01 10:00:00 worker-7 kubelet[1412]: E0301 10:00:00.123456    1412";
    for (code, message) in [
        (InotifyExhausted, "kubelet.go:1230] Failed to start cAdvisor inotify_init: too many open files"),
        (
            SwapEnabled,
            "server.go:302] Failed to run kubelet, err=failed to run Kubelet: running with swap on is not supported",
        ),
        (
            DnsUnresolved,
            "log.go:32] RunPodSandbox from runtime service failed: rpc error: code = Unknown desc = failed to get sandbox image pause:3.10: Head https://registry.example/v2/: dial tcp: lookup registry.example: no such host",
        ),
    ] {
        let line = format!("{start} {message}");
        for width in 80..line.len() {
            let wrapped =
                Vec::from_iter(line.as_bytes().chunks(width).map(String::from_utf8_lossy)).join("\n");
            assert_eq!(
                explain(wrapped.as_bytes()).unwrap().first().map(|it| it.code),
                Some(code),
                "{wrapped}"
            );
        }
    }
}
