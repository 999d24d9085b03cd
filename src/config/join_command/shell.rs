//! The little of the shell's grammar that join lines use.

use super::JoinCommandError;
use crate::config::layers::is_placeholder;

#[derive(Default)]
pub struct Command {
    pub environment: Vec<(String, String)>,
    /// Without its directory.
    pub program: String,
    pub arguments: Vec<String>,
}

impl Command {
    pub fn runs_script(&self) -> bool {
        let is_shell = matches!(self.program.as_str(), "sh" | "bash");
        self.program.ends_with(".sh")
            || (is_shell && self.arguments.first().is_some_and(|it| it.ends_with(".sh")))
    }
}

/// The commands of a pipeline or list. `sudo` and `env` are dropped; `export` reaches later commands.
pub fn commands(line: &str) -> Result<Vec<Command>, JoinCommandError> {
    let words = shlex::split(&space_operators(&unfold(line))).ok_or(JoinCommandError::UnclosedQuote)?;
    let mut exported = Vec::new();
    let mut commands = Vec::new();
    for words in words.split(|word| word == SEPARATOR) {
        let mut command = Command { environment: exported.clone(), ..Command::default() };
        for word in words {
            let assignment = word.split_once('=').filter(|(name, _)| is_variable(name));
            if !command.program.is_empty() {
                command.arguments.push(word.clone());
            } else if let Some((name, value)) = assignment {
                command.environment.push((name.to_owned(), filled(name, value)?));
            } else if !matches!(word.as_str(), "sudo" | "env" | "export" | "$") && !word.starts_with('-') {
                command.program = word.rsplit('/').next().unwrap_or(word).to_owned();
            }
        }
        if command.program.is_empty() {
            exported = command.environment;
        } else {
            commands.push(command);
        }
    }
    Ok(commands)
}

const SEPARATOR: &str = "\u{1}";

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A word processor makes one long dash of a dash that stands alone, and of the two before a flag.
fn plain_dashes(line: &str) -> String {
    let is_dash = |c: char| matches!(c, '-' | '\u{2010}'..='\u{2015}' | '\u{2212}');
    let mend = |word: &str| {
        let (before, rest) = word.split_at(
            word.find(is_dash)
                .filter(|&at| word[..at].chars().last().is_none_or(|c| "\"'\u{201c}\u{2018}".contains(c)))
                .unwrap_or(word.len()),
        );
        let name = rest.trim_start_matches(is_dash);
        let dashes = match &rest[..rest.len() - name.len()] {
            plain if plain.is_ascii() => plain,
            _ if name.split(|c: char| !c.is_ascii_alphabetic()).next().is_some_and(|it| it.len() > 1) => "--",
            _ => "-",
        };
        format!("{before}{dashes}{name}")
    };
    line.split_inclusive(char::is_whitespace)
        .map(mend)
        .collect::<String>()
        .replace(['\u{2010}', '\u{2011}'], "-")
}

/// Joins continued lines, also where YAML has already folded the line break after the backslash.
fn unfold(line: &str) -> String {
    let plain = plain_dashes(line)
        .replace('\u{a0}', " ")
        .replace(['\u{201c}', '\u{201d}'], "\"")
        .replace(['\u{2018}', '\u{2019}'], "'");
    let mut unfolded = String::new();
    for line in plain.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        // A line that starts with a flag goes on from the last one, backslash or not.
        if line.starts_with('-') && unfolded.ends_with('\n') {
            unfolded.pop();
            unfolded.push(' ');
        }
        unfolded += &line.strip_suffix('\\').map_or_else(|| format!("{line}\n"), |start| format!("{start} "));
    }
    unfolded.replace(" \\ ", " ")
}

/// shlex knows quoting but no operators, so those outside quotes become words of their own.
fn space_operators(line: &str) -> String {
    let mut spaced = String::new();
    let (mut quote, mut escaped) = (None, false);
    for c in line.chars() {
        match (c, quote) {
            _ if escaped => escaped = false,
            ('\\', None | Some('"')) => escaped = true,
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            ('|' | '&' | ';' | '\n', None) => {
                spaced.extend([if c == '\n' { "\n" } else { " " }, SEPARATOR, " "]);
                continue;
            }
            _ => {}
        }
        spaced.push(c);
    }
    spaced
}

pub fn filled(name: &str, value: &str) -> Result<String, JoinCommandError> {
    // `<your token>` and `{{ token }}` fall apart into several words.
    let opens_one =
        ["<", "{{", "$", "`"].iter().any(|start| value.starts_with(start)) || value.ends_with("{{");
    let is_sample = matches!(value, "mynodetoken" | "https://myserver:6443") || value.ends_with("...");
    if is_placeholder(value) || opens_one || is_sample || value.contains("//$") || value.contains("//<") {
        return Err(JoinCommandError::Placeholder(name.to_owned()));
    }
    Ok(value.to_owned())
}

pub enum Argument {
    /// A name without its dashes, and the value.
    Flag(String, String),
    Word(String),
}

/// Pairs flags with their values. A switch takes one only after `=`, and is otherwise `true`.
pub fn arguments(words: &[String], switches: &[&str]) -> Result<Vec<Argument>, JoinCommandError> {
    let mut words = words.iter().peekable();
    let mut arguments = Vec::new();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--").or_else(|| word.strip_prefix('-')) else {
            arguments.push(Argument::Word(filled("the server's address", word)?));
            continue;
        };
        let is_a_name = |name: &str| name.chars().all(|c| c.is_ascii_alphabetic() || c == '-' || c == '6');
        // What is not a flag's name may be a secret, and is not repeated in an error.
        if !flag.split('=').next().is_some_and(is_a_name) {
            return Err(JoinCommandError::Stray);
        }
        let (name, value) = match flag.split_once('=') {
            Some(pair) => pair,
            None if switches.contains(&flag) => (flag, "true"),
            None => {
                let value = words.next_if(|value| !value.starts_with("--") || flag.ends_with("-arg"));
                // In `-tSECRET`, the value is part of the word.
                let missing = match word.starts_with("--") || flag.len() == 1 {
                    true => JoinCommandError::NoValue(word.clone()),
                    false => JoinCommandError::Stray,
                };
                (flag, value.ok_or(missing)?.as_str())
            }
        };
        // Eviction thresholds hold < and >.
        let value =
            if name.ends_with("-arg") { value.to_owned() } else { filled(&format!("--{name}"), value)? };
        arguments.push(Argument::Flag(name.to_owned(), value));
    }
    Ok(arguments)
}
