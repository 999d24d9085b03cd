//! Finds the calls of the project's programs in shell, YAML or HCL, and compares them with `--help`.

use std::process::Command;

const PROGRAMS: [(&str, &str); 2] =
    [("joinagent", super::AGENT), ("joinagent-control", env!("CARGO_BIN_EXE_joinagent-control"))];

/// Each call as its program's path and its arguments.
pub fn find(code: &str) -> Vec<Vec<String>> {
    let code = code.replace("\\\n", " ");
    let without_comments = code.lines().map(|line| line.split("# ").next().unwrap());
    without_comments.flat_map(|line| line.split([';', '|', '&'])).filter_map(call).collect()
}

fn call(command: &str) -> Option<Vec<String>> {
    // To these, joinagent is a namespace or a unit.
    if ["kubectl", "systemctl", "journalctl"].iter().any(|it| command.contains(it))
        && !command.trim_start().starts_with("joinagent")
    {
        return None;
    }
    let mut words = command.split_whitespace().map(|word| word.trim_matches(['"', '\'', '\\']));
    let program = words.find_map(|word| {
        let name = word.rsplit_once("/bin/").map_or(word, |(_, name)| name);
        PROGRAMS.iter().find_map(|(known, path)| (*known == name).then_some(*path))
    })?;
    Some([program].into_iter().chain(words).map(str::to_owned).collect())
}

fn help(command: &[String]) -> String {
    let (code, text) = super::ended(Command::new(&command[0]).args(&command[1..]).arg("--help"));
    assert_eq!(code, 0, "{command:?}: {text}");
    text
}

/// The help of both programs, with all their subcommands.
pub fn all_help() -> String {
    fn below(command: Vec<String>) -> String {
        let text = help(&command);
        let listed = text
            .split_once("\nCommands:\n")
            .map_or("", |it| it.1)
            .lines()
            .map_while(|line| line.split_whitespace().next());
        let inner =
            listed.filter(|it| *it != "help").map(|it| below([&command[..], &[it.to_owned()]].concat()));
        String::from_iter(inner) + &text
    }
    PROGRAMS.iter().map(|(_, path)| below(vec![path.to_string()])).collect()
}

/// The first subcommand or flag that the program does not have.
pub fn unknown_word(call: &[String]) -> Option<&str> {
    let mut depth = 1;
    let mut text = help(&call[..depth]);
    while let (Some((_, listed)), Some(word)) = (text.split_once("\nCommands:\n"), call.get(depth)) {
        let mut commands = listed.lines().map_while(|line| line.split_whitespace().next());
        if !commands.any(|command| command == word) {
            return Some(word);
        }
        depth += 1;
        text = help(&call[..depth]);
    }
    let option_lines = text.lines().map(str::trim).filter(|line| line.starts_with('-'));
    let known: Vec<&str> =
        option_lines.flat_map(|line| line.split("  ").next().unwrap().split([' ', ','])).collect();
    let own = call[depth..].iter().take_while(|word| *word != "kubeadm");
    let given = own.filter(|word| word.starts_with('-') && word.len() > 1);
    given.map(|word| word.split('=').next().unwrap()).find(|flag| !known.contains(flag))
}

#[test]
fn a_wrong_call_is_noticed() {
    for (code, unknown) in [
        ("ssh host 'true && joinagent seal --check'", None),
        ("sudo /opt/bin/joinagent sael", Some("sael")),
        ("joinagent config chek", Some("chek")),
        ("joinagent wait \\\n  --time 5m", Some("--time")),
        ("command = \"joinagent-control watch --root=/\"", Some("--root")),
    ] {
        let calls = find(code);
        assert_eq!(calls.iter().map(|call| unknown_word(call)).collect::<Vec<_>>(), [unknown], "{code}");
    }
}
