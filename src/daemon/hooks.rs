//! The user's commands. One that has succeeded is not run again unless it is edited.

use std::time::Duration;

use super::pass::{Attempt, Pass};
use crate::changes::{Change, digest};
use crate::config::Hook;
use crate::facts::Facts;
use crate::faults::{Code, Fault};
use crate::host::programs::{self, Program};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const LONGEST_PAUSE_SECONDS: u64 = 30;

#[derive(Clone, Copy)]
pub enum Moment {
    Prepare,
    BeforeJoin,
    AfterReady,
}

impl Pass<'_> {
    pub async fn run_hooks(&mut self, moment: Moment) -> Attempt {
        let (context, hooks) = (self.context, self.facts.settings.hooks.clone());
        let (key, list) = match moment {
            Moment::Prepare => ("prepare", &hooks.prepare),
            Moment::BeforeJoin => ("before_join", &hooks.before_join),
            Moment::AfterReady => ("after_ready", &hooks.after_ready),
        };
        for (index, hook) in list.iter().enumerate() {
            let repeats = list[..index]
                .iter()
                .filter(|earlier| earlier.name == hook.name && earlier.run == hook.run)
                .count();
            let identity = serde_json::json!([key, hook.name, hook.run, repeats]).to_string();
            let digest = digest(identity);
            if self.saved.hooks.contains(&digest) {
                continue;
            }
            // `attempts` is a promise: only an edit or `retry` brings more.
            if let Some(fault) = context.failed_hooks.borrow().get(&digest) {
                return Err(fault.clone().into());
            }
            let _uninterrupted = context.applier.hold_off_interruptions();
            let name = hook.name.clone().unwrap_or_else(|| format!("#{}", index + 1));
            let (code, summary) = (format!("hooks.{key}"), format!("run the {key} hook {name}"));
            self.apply("hooks", &code, vec![Change::Delegated { target: format!("{code} {name}"), summary }])
                .await?;
            if !context.applier.is_dry() {
                // A hook may itself call `joinagent doctor --repair`.
                self.lock = None;
                let result = run(&self.facts, hook, key, &name).await;
                self.lock = context.lock().await?;
                result.inspect_err(|fault| {
                    drop(context.failed_hooks.borrow_mut().insert(digest.clone(), fault.clone()))
                })?;
            }
            self.save(|saved| saved.hooks.extend([digest])).await?;
        }
        Ok(())
    }
}

async fn run(facts: &Facts, hook: &Hook, key: &str, name: &str) -> Result<(), Fault> {
    let attempts = hook.attempts.map_or(1, |attempts| attempts.0);
    let mut attempt = 1;
    loop {
        let counter = if attempt > 1 { format!(", attempt {attempt} of {attempts}") } else { String::new() };
        (facts.announce)(format!("running the {key} hook {name}{counter}"));
        let output = Program::shell(&facts.files, &hook.run)
            .limit(hook.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0))
            .env("JOINAGENT_NODE", &facts.node_name)
            .env("JOINAGENT_DISTRIBUTION", &facts.distribution.to_string())
            .env("JOINAGENT_ATTEMPT", &attempt.to_string())
            .run()
            .await?;
        if output.succeeded() {
            return Ok(());
        }
        if attempt == attempts {
            // A secret is masked in the hook's output only once it has been read.
            facts.learn_secrets(&facts.settings.secret_files());
            let _ = facts.token().await;
            let summary = format!("the {key} hook {name} {}{counter}", output.ending);
            return Err(
                Fault::new(Code::HookFailed, summary).evidence_lines(programs::last(&output.last_lines, 6))
            );
        }
        tokio::time::sleep(Duration::from_secs(u64::from(attempt).min(LONGEST_PAUSE_SECONDS))).await;
        attempt += 1;
    }
}
