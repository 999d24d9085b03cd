//! VMware's guestinfo: values that the guest and the host can both read, through open-vm-tools.

use std::time::Duration;

use super::programs::{self, Program};
use super::{Files, HostError, kernel};

/// In order of preference, each with the arguments that come before the request.
const TOOLS: [(&str, &[&str]); 2] = [("vmware-rpctool", &[]), ("vmtoolsd", &["--cmd"])];
const PREFIX: &str = "guestinfo.";
/// What either tool prints, as a failure, for a key that is not set.
const NO_VALUE: &str = "No value found";
const TIMEOUT: Duration = Duration::from_secs(10);

/// Whether this is a VMware guest that has a tool to ask. It starts no program.
pub fn is_present(files: &Files) -> bool {
    kernel::dmi(files, "sys_vendor").is_some_and(|vendor| vendor.starts_with("VMware"))
        && TOOLS.iter().any(|(tool, _)| programs::find(files, tool).is_some())
}

/// The first MiB of a value; `None` if it is unset or blank. `key` may lack its `guestinfo.`.
pub async fn get(files: &Files, key: &str) -> Result<Option<String>, HostError> {
    let value = ask(files, &format!("info-get {PREFIX}{}", key.trim_start_matches(PREFIX))).await?;
    Ok(value.filter(|value| !value.trim().is_empty()).map(|it| it.trim_end_matches('\n').to_owned()))
}

/// The value becomes a program's argument, so it must hold no secret and be under 128 KiB.
pub async fn set(files: &Files, key: &str, value: &str) -> Result<(), HostError> {
    // The host refuses a request with no value.
    let value = if value.is_empty() { " " } else { value };
    ask(files, &format!("info-set {PREFIX}{} {value}", key.trim_start_matches(PREFIX))).await.map(drop)
}

/// `vmware-rpctool` is sometimes installed and yet cannot reach the host, where `vmtoolsd` can.
async fn ask(files: &Files, request: &str) -> Result<Option<String>, HostError> {
    let mut failure = HostError::NoProgram("open-vm-tools".to_owned());
    for (tool, options) in TOOLS {
        let Ok(program) = Program::new(files, tool, &[options, &[request]].concat()) else { continue };
        failure = match program.limit(TIMEOUT).run().await {
            Ok(output) if output.succeeded() => return Ok(Some(output.stdout)),
            Ok(output) if output.last_lines.iter().any(|line| line.trim() == NO_VALUE) => return Ok(None),
            Ok(mut output) => HostError::Program {
                program: tool.to_owned(),
                ending: output.ending,
                // A value that was cut short may be a secret.
                last_line: output.last_lines.pop().filter(|_| output.stdout.is_empty()),
            },
            Err(error) => error,
        };
    }
    Err(failure)
}

/// A stand-in for the tools, which keeps each value in a file under `/guestinfo`.
#[cfg(test)]
pub fn install_stand_in(scratch: &super::fake::Scratch, tool: &str) {
    let script = r#"
[ "$1" = --cmd ] && shift
echo "${1%% *}" >> guestinfo.calls
rest=${1#* guestinfo.}
case $1 in
"info-get guestinfo."*) cat "guestinfo/$rest" 2>/dev/null || { echo "No value found" >&2; exit 1; } ;;
"info-set guestinfo."*) mkdir -p guestinfo && printf %s "${rest#* }" > "guestinfo/${rest%% *}" ;;
*) echo "Unknown command" >&2; exit 1 ;;
esac
"#;
    scratch.write("/sys/class/dmi/id/sys_vendor", "VMware, Inc.\n");
    scratch.program(tool, script);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::Scratch;

    #[tokio::test]
    async fn a_value_comes_back_through_either_tool() {
        for (tool, _) in TOOLS {
            let scratch = Scratch::new();
            let files = &scratch.host.files;
            assert!(!is_present(files));
            install_stand_in(&scratch, tool);
            assert!(is_present(files));
            assert_eq!(get(files, "a.b").await.unwrap(), None);
            set(files, "guestinfo.a.b", "two words\n$(and a line)").await.unwrap();
            assert_eq!(get(files, "a.b").await.unwrap().unwrap(), "two words\n$(and a line)");
        }
    }

    #[tokio::test]
    async fn a_tool_that_fails_is_an_error_unless_the_other_answers() {
        let scratch = Scratch::new();
        let files = &scratch.host.files;
        scratch.program("vmware-rpctool", "echo 'Failed sending message to VMware.' >&2; exit 1");
        assert!(get(files, "a").await.unwrap_err().to_string().contains("Failed sending"));
        install_stand_in(&scratch, "vmtoolsd");
        scratch.write("/guestinfo/a", "1\n");
        assert_eq!(get(files, "a").await.unwrap().unwrap(), "1");
    }
}
