use std::os::unix::process::CommandExt;

use super::*;
use crate::host::fake::Scratch;

const NOBODY: u32 = 65534;

#[tokio::test]
async fn what_needs_root_is_refused_without_a_daemon_too() {
    // Every root is root's own, so root runs this test again as another user.
    if nix::unistd::geteuid().is_root() {
        let mut again = std::process::Command::new("/proc/self/exe");
        again.args(["--exact", "cli::tests::what_needs_root_is_refused_without_a_daemon_too"]);
        let output = again.uid(NOBODY).gid(NOBODY).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        return;
    }
    let host = Host::at("/proc/a-root-that-nobody-owns".into());
    for line in [
        "apply",
        "retry",
        "join --again --timeout 1s",
        "doctor --repair",
        "seal --force",
        "setup",
        "early",
        "run",
    ] {
        let cli = Cli::try_parse_from(["joinagent"].into_iter().chain(line.split(' '))).unwrap();
        assert_eq!(
            dispatch(cli.command, &host, Output::new("joinagent", false)).await,
            Exit::WrongCall,
            "{line}"
        );
    }
}

#[test]
fn a_bare_host_shows_the_port_of_the_installed_distribution() {
    let scratch = Scratch::new();
    scratch.program("rke2", "");
    let shown = config::shown(&scratch.host, crate::config::settings("cluster: {server: lb}"));
    assert_eq!(shown["cluster"]["server"], "https://lb:9345");
}
