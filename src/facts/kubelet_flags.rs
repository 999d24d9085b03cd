//! Which file gives the kubelet a flag that it refuses.

use super::{Facts, from_lines};
use crate::faults::Fault;
use crate::host::programs::Program;
use crate::host::{FileView, unit_files};

const EXTRA_ARGS: &str = "KUBELET_EXTRA_ARGS";

/// Whether a line that is no comment has the flag, with its dashes or, as in `kubelet-arg`, without.
fn passes(text: &str, flag: &str) -> bool {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let mut words =
        lines.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && !"-_/.".contains(c)));
    words.any(|word| word.trim_start_matches('-') == flag)
}

/// The unit's program, and what its environment files add to its flags. `None` unless that is plain to see.
fn extra_flags(files: &FileView, unit: &str) -> Option<(String, String)> {
    let command = unit_files::words(files, unit, "ExecStart");
    let paths = unit_files::words(files, unit, "EnvironmentFile");
    let text =
        Vec::from_iter(paths.iter().filter_map(|path| files.peek(path.trim_start_matches('-')))).join("\n");
    let value =
        text.lines().rev().find_map(|line| line.trim().strip_prefix(EXTRA_ARGS))?.strip_prefix('=')?;
    let value =
        ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value);
    let is_plain = !value.is_empty()
        && !value.contains(['"', '\'', '\\'])
        && command.contains(&format!("${EXTRA_ARGS}"));
    let program = command.into_iter().next().filter(|it| it.ends_with("/kubelet") && is_plain)?;
    Some((program, value.to_owned()))
}

/// Asked for its version, a kubelet reads its flags and does nothing else. So it can refuse one before it has its files.
pub async fn try_extra_flags(facts: &Facts) -> Option<Fault> {
    let (program, flags) = extra_flags(&facts.files, &facts.layout.unit)?;
    // Twice, since a last flag that lacks its value would swallow one.
    let arguments =
        Vec::from_iter(["--version"].into_iter().chain(flags.split_whitespace()).chain(["--version"]));
    let output = Program::new(&facts.files, &program, &arguments)
        .ok()?
        .run()
        .await
        .ok()
        .filter(|it| !it.succeeded())?;
    let fault = from_lines(&output.last_lines, String::new()).into_iter().next()?;
    refused(&fault).map(|flag| with_flag_remedy(facts, fault, &flag))
}

/// Names the place of `flag` in the remedy, if it is found.
pub fn with_flag_remedy(facts: &Facts, fault: Fault, flag: &str) -> Fault {
    let (files, unit) = (&facts.files, &facts.layout.unit);
    if passes(&serde_json::json!(facts.settings.cluster.extra_config).to_string(), flag) {
        let fault = fault.remedy(format!("Remove {flag} from cluster.extra_config"));
        return if facts.lifecycle.is_member() { fault.see("joinagent apply") } else { fault };
    }
    let mut paths = unit_files::words(files, unit, "EnvironmentFile");
    paths.extend(facts.distro.flag_files(files).into_iter().chain(unit_files::paths(files, unit)));
    let read = |path: &String| {
        Some(path.trim_start_matches('-').to_owned()).zip(files.peek(path.trim_start_matches('-')))
    };
    let Some((path, text)) = paths.iter().filter_map(read).find(|(_, text)| passes(text, flag)) else {
        return fault;
    };
    let fault = fault.remedy(format!("Remove --{flag} from {path}, and restart {unit}"));
    let is_editable = !path.starts_with("/usr/") && !path.ends_with(".yaml");
    let Some((word, path)) = sole_word(&text, flag).zip(shlex::try_quote(&path).ok()).filter(|_| is_editable)
    else {
        return fault;
    };
    let reload = if path.contains("/systemd/") { "systemctl daemon-reload && " } else { "" };
    fault.commands([format!("sed -i 's|{word}||' {path}"), format!("{reload}systemctl restart {unit}")])
}

/// `--flag=value`, if it stands once and can safely be cut out. A value after a space or in quotes cannot.
fn sole_word(text: &str, flag: &str) -> Option<String> {
    let [_, rest] = Vec::from_iter(text.split(&format!("--{flag}=")))[..] else { return None };
    let value = rest.split([' ', '\t', '\r', '\n', '"', '\'']).next()?;
    let is_plain =
        !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/=".contains(c));
    is_plain.then(|| format!("--{flag}={value}"))
}

/// The flag that the kubelet says it does not know.
pub(super) fn refused(fault: &Fault) -> Option<String> {
    let rest = fault.evidence.iter().find_map(|line| Some(line.split_once("unknown flag: --")?.1))?;
    Some(rest.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect())
        .filter(|it: &String| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    #[test]
    fn the_remedy_names_the_file_that_has_the_flag() {
        for (distribution, path, text, commands) in [
            (Kubeadm, "/var/lib/kubelet/kubeadm-flags.env", "A=\"--gone=1 --v=2\"", 2),
            (Kubeadm, "/etc/sysconfig/kubelet", "A=--gone 1", 0),
            (Kubeadm, "/etc/systemd/system/kubelet.service.d/own.conf", "Environment=A=--gone=1", 2),
            (K3s, "/etc/rancher/k3s/config.yaml.d/own.yaml", "kubelet-arg: [gone=1]", 0),
        ] {
            let scratch = Scratch::new();
            scratch.write("/etc/default/kubelet", "# --gone=1\nA=--gone-too=1\n");
            scratch.write(path, text);
            let fault = with_flag_remedy(
                &scratch.facts(distribution, ""),
                Fault::new(Code::KubeletConfigInvalid, ""),
                "gone",
            );
            assert!(fault.remedy.starts_with(&format!("Remove --gone from {path},")), "{fault:?}");
            assert_eq!(fault.commands.len(), commands, "{fault:?}");
        }
    }

    #[tokio::test]
    async fn only_flags_that_the_unit_plainly_passes_are_tried() {
        let passing = "ExecStart=/usr/bin/kubelet $KUBELET_EXTRA_ARGS";
        for (start, text, is_refused) in [
            (passing, "KUBELET_EXTRA_ARGS=--v=2 --gone\r\n", true),
            (passing, "KUBELET_EXTRA_ARGS=\"--gone\"", true),
            (passing, "KUBELET_EXTRA_ARGS=--v=2", false),
            (passing, "# KUBELET_EXTRA_ARGS=--gone", false),
            (passing, "KUBELET_EXTRA_ARGS=--gone\nKUBELET_EXTRA_ARGS=", false),
            (passing, "KUBELET_EXTRA_ARGS=--label='a --gone b'", false),
            ("ExecStart=/usr/bin/kubelet", "KUBELET_EXTRA_ARGS=--gone", false),
        ] {
            let scratch = Scratch::new();
            let error = r#"E0101 12:00:00.000000 7 run.go:72] "command failed" err="failed to parse kubelet flag: unknown flag: --gone""#;
            scratch.program("kubelet", &format!("case \"$*\" in *--gone*) echo '{error}' >&2; exit 1; esac"));
            scratch.write(
                "/etc/systemd/system/kubelet.service",
                &format!("EnvironmentFile=-/etc/default/kubelet\n{start}\n"),
            );
            scratch.write("/etc/default/kubelet", text);
            let fault = try_extra_flags(&scratch.facts(Kubeadm, "")).await;
            assert_eq!(
                fault.map(|it| it.prose().contains("/etc/default/kubelet")),
                is_refused.then_some(true),
                "{text}"
            );
        }
    }
}
