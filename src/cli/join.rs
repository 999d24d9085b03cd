use std::time::Duration;

use serde_json::{Value, json};

use super::{Exit, Output, wait};
use crate::config::{self, ConfigError, Layer, Span};
use crate::daemon::dry_run;
use crate::daemon::socket::{self, Request};
use crate::host::systemd::Verb;
use crate::host::{Host, kernel};
use crate::status::{Draft, State};

/// How long `--again` waits for a server that does not answer.
const REJOIN_GRACE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster's endpoint, as https://HOST:PORT
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// The join token. Other users can see arguments; --token-file avoids that
    #[arg(long, conflicts_with = "token_file")]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, value_name = "FILE")]
    token_file: Option<std::path::PathBuf>,
    /// kubeadm's pin of the CA, as sha256:HEX; may be repeated
    #[arg(long, value_name = "HASH", alias = "discovery-token-ca-cert-hash")]
    ca_hash: Vec<String>,
    /// k3s, rke2 or kubeadm; found from the installed programs if left out
    #[arg(long)]
    distribution: Option<String>,
    /// The node's name
    #[arg(long, alias = "node-name")]
    name: Option<String>,
    /// On a joined node: move its credentials aside, and join anew
    #[arg(long)]
    again: bool,
    /// List what would change, and change nothing; needs no daemon
    #[arg(long)]
    dry_run: bool,
    /// Give up waiting after this long [default: the configured deadline]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// The line that the cluster printed, in quotes if it has a pipe; `-` reads it from stdin
    #[arg(value_name = "LINE", trailing_var_arg = true, allow_hyphen_values = true, conflicts_with_all = ["server", "token", "token_file", "ca_hash"])]
    line: Vec<String>,
}

impl Arguments {
    /// Takes back joinagent's own flags from the end of a line that was given as one word.
    fn with_trailing_flags(&self) -> Result<Option<(Arguments, bool)>, clap::Error> {
        #[derive(clap::Parser)]
        #[command(name = "joinagent join")]
        struct Reordered {
            #[command(flatten)]
            arguments: Arguments,
            #[arg(long)]
            json: bool,
        }
        let [line, flags @ ..] = &self.line[..] else { return Ok(None) };
        if flags.is_empty() || !(line.contains(' ') || line == "-") {
            return Ok(None);
        }
        let words = ["join"].into_iter().chain(flags.iter().map(String::as_str)).chain(["--", line]);
        let Reordered { arguments: late, json } = clap::Parser::try_parse_from(words)?;
        let (name, distribution) = (
            late.name.or_else(|| self.name.clone()),
            late.distribution.or_else(|| self.distribution.clone()),
        );
        Ok(Some((
            Arguments {
                name,
                distribution,
                again: self.again || late.again,
                dry_run: self.dry_run || late.dry_run,
                timeout: late.timeout.or(self.timeout),
                ..late
            },
            json,
        )))
    }

    fn pasted(&self) -> Result<Option<String>, ConfigError> {
        let refuse = |cause: &dyn ToString| ConfigError::new(None, None, cause.to_string());
        match &self.line[..] {
            [] => Ok(None),
            [dash] if dash == "-" => std::io::read_to_string(std::io::Read::take(std::io::stdin(), 64 << 10))
                .map(Some)
                .map_err(|error| refuse(&error)),
            [flag, ..] if flag.starts_with('-') => Err(refuse(&format!(
                "unknown flag {}; see: joinagent join --help",
                flag.split('=').next().unwrap_or(flag)
            ))),
            [line] => Ok(Some(line.clone())),
            words => {
                // Quoting a whole assignment is harmless: the parser splits it after unquoting.
                shlex::try_join(words.iter().map(String::as_str)).map(Some).map_err(|error| refuse(&error))
            }
        }
    }

    /// The arguments as a layer of the configuration, with any line expanded.
    fn layer(&self, out: Output) -> Result<Option<Value>, ConfigError> {
        let token_file =
            self.token_file.as_ref().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()));
        let cluster = json!({
            "server": self.server, "token": self.token, "token_file": token_file.map(|path| path.to_string_lossy().into_owned()),
            "ca_hashes": Some(&self.ca_hash).filter(|pins| !pins.is_empty()), "distribution": self.distribution, "join_command": self.pasted()?,
        });
        let layer = Layer {
            name: "the arguments".to_owned(),
            text: json!({"cluster": cluster, "node": {"name": self.name}}).to_string(),
        };
        let config::Merged { tree, settings, .. } =
            config::merge(&[layer]).map_err(|error| ConfigError { file: None, line: None, ..error })?;
        settings.ignored().iter().for_each(|it| out.aside(&crate::faults::printable(it, 1000)));
        Ok(Some(tree).filter(|tree| *tree != json!({"cluster": {}, "node": {}})))
    }
}

pub async fn run(arguments: &Arguments, host: &Host, mut out: Output) -> Exit {
    let reordered = match arguments.with_trailing_flags() {
        Ok(reordered) => reordered,
        Err(error) => return out.verdict(Exit::WrongCall, error.kind()),
    };
    out.is_json |= reordered.as_ref().is_some_and(|(_, json)| *json);
    let arguments = reordered.as_ref().map_or(arguments, |(arguments, _)| arguments);
    let layer = match arguments.layer(out) {
        Ok(layer) => layer.map(|tree| tree.to_string()),
        Err(error) => return out.verdict(Exit::WrongCall, format!("cannot join: {error}")),
    };
    if arguments.dry_run {
        let plan = dry_run::join(host, layer, arguments.again).await;
        return plan.map_or_else(
            |it| out.verdict(Exit::WrongCall, it.summary),
            |plan| super::changes::show_plan(plan, out),
        );
    }
    if arguments.again
        && let Err(exit) = try_rejoin(arguments, host, &layer, out).await
    {
        return exit;
    }
    if !socket::is_running(&host.files) {
        // Early in the boot this fails, and the unit starts by itself.
        let _ = host.systemd.ask(Verb::Start, "joinagent.service").await;
    }
    let waiting = wait::Arguments { until: None, timeout: arguments.timeout };
    wait::follow(&waiting, host, Request::Join { layer, again: arguments.again }, out).await
}

/// The daemon hears of `--again` only once the new join can work, so a failure leaves nothing pending.
async fn try_rejoin(
    arguments: &Arguments,
    host: &Host,
    layer: &Option<String>,
    out: Output,
) -> Result<(), Exit> {
    let until = kernel::uptime() + arguments.timeout.map_or(REJOIN_GRACE, |it| it.0.min(REJOIN_GRACE));
    while let Some(fault) = dry_run::obstacle_to_rejoin(host, layer.clone()).await {
        if !fault.retryable || kernel::uptime() >= until {
            let current = super::status::current(&host.files).await;
            let draft = current.map_or_else(
                || Draft::new(String::new(), String::new(), String::new()),
                |it| Draft::clone(&it),
            );
            let (stage, faults) =
                (fault.stage, vec![fault.evidence("the node is left as it was, and no join is pending")]);
            let failed = Draft { state: State::Failed, stage, stages: Vec::new(), faults, ..draft }.into();
            return Err(wait::conclude(Some(&failed), Exit::Failed, "", out));
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    Ok(())
}
