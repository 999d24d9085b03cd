//! The token and other secrets, read from where the settings say.

use std::time::Duration;

use super::Facts;
use crate::config;
use crate::faults::{Code, Fault, Secret, fault};
use crate::host::programs::{self, Program};
use crate::state::grant::BootstrapToken;

const LONGEST_SECRET: usize = 8 << 10;

impl Facts {
    pub async fn token(&self) -> Result<Secret, Fault> {
        self.token.get_or_init(|| self.read_token()).await.clone()
    }

    async fn read_token(&self) -> Result<Secret, Fault> {
        let cluster = &self.settings.cluster;
        match (&cluster.token, &cluster.token_file, &cluster.token_command) {
            (Some(token), ..) => Ok(token.clone()),
            (_, Some(path), _) => self.secret_in(&path.0, Code::TokenMalformed),
            (.., Some(command)) => {
                let output =
                    Program::shell(&self.host.files, command).limit(Duration::from_secs(30)).run().await?;
                if output.succeeded() {
                    return secret_of(
                        &output.stdout,
                        "the output of cluster.token_command",
                        Code::TokenMalformed,
                    );
                }
                let complaints: Vec<String> =
                    output.last_lines.into_iter().filter(|line| !output.stdout.contains(line)).collect();
                Err(fault!(Code::TokenMalformed, "cluster.token_command {}", output.ending)
                    .evidence_lines(programs::last(&complaints, 4))
                    .remedy("Run the command by hand and correct it, then")
                    .command("joinagent retry")
                    .retryable(true))
            }
            _ if cluster.from_control.0 => {
                BootstrapToken::load(&self.files).map(|it| Secret::new(&it.token)).ok_or_else(|| {
                    Fault::new(Code::JoinRefused, "the control endpoint has given no token in this boot")
                })
            }
            _ => Err(Fault::new(Code::TokenMalformed, "no token is configured")),
        }
    }

    /// A file that is absent or empty may still be on its way.
    pub fn secret_in(&self, path: &str, code: Code) -> Result<Secret, Fault> {
        let bytes = self.host.files.read_up_to(path, LONGEST_SECRET + 1)?.unwrap_or_default();
        if bytes.trim_ascii().is_empty() {
            return Err(fault!(code, "{path} is missing or empty")
                .remedy("Write the secret to it")
                .see(format!("install -m 600 /dev/stdin {path}"))
                .retryable(true));
        }
        let decoded = config::Layer::decode(path, &bytes)?;
        secret_of(&decoded.text, path, code)
    }

    /// Reading a secret is what makes `redact` know it.
    pub fn learn_secrets(&self, paths: &[String]) {
        paths.iter().for_each(|path| drop(self.secret_in(path, Code::Unknown)));
    }
}

fn secret_of(text: &str, source: &str, code: Code) -> Result<Secret, Fault> {
    let refuse = |cause: &dyn std::fmt::Display| fault!(code, "{source} {cause}");
    match text.parse::<Secret>() {
        _ if text.len() > LONGEST_SECRET => Err(refuse(&"is larger than 8 KiB")),
        Ok(secret) if code == Code::TokenMalformed && config::is_placeholder(secret.expose()) => {
            Err(refuse(&"holds a placeholder that was never filled in"))
        }
        parsed => parsed.map_err(|cause| refuse(&cause)),
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    #[tokio::test]
    async fn each_token_source_gives_the_trimmed_token() {
        let scratch = Scratch::new();
        scratch.write("/token", "\u{feff}\"a-facts-test-token\"\r\n");
        for source in ["token: ' a-facts-test-token'", "token_file: /token", "token_command: cat token"] {
            let facts = scratch.facts(Distribution::K3s, &format!("cluster: {{{source}}}"));
            assert_eq!(facts.token().await.unwrap().expose(), "a-facts-test-token", "{source}");
        }
    }

    #[tokio::test]
    async fn a_failing_token_command_shows_its_complaint_and_never_its_stdout() {
        let config = "cluster: {token_command: 'echo half-a-token; echo vault is sealed >&2; exit 2'}";
        let fault = Scratch::new().facts(Distribution::K3s, config).token().await.unwrap_err();
        assert_eq!((fault.evidence, fault.retryable), (vec!["vault is sealed".to_owned()], true));
    }
}
