//! One run of `joinagent-control` on the host.

use std::fs::File;
use std::path::PathBuf;
use std::process::Child;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::error::Doing;
use crate::process::{command, read};
use crate::{Lab, Result, ensure, wait};

static CALLS: AtomicU32 = AtomicU32::new(1);

pub struct Call {
    words: String,
    child: Child,
    log: PathBuf,
}

impl Call {
    /// `words` are split as by a shell. What it prints is kept in `call-N.log`.
    pub fn start(lab: &Lab, words: &str) -> Result<Self> {
        let log = lab.artefacts.join(format!("call-{}.log", CALLS.fetch_add(1, Ordering::Relaxed)));
        let mut shell = command("sh");
        shell.args(["-c", &format!("exec \"$0\" {words} 2>&1")]).arg(&lab.assets.control);
        let child = shell.stdout(File::create(&log).doing(log.display())?).spawn().doing(words)?;
        Ok(Self { words: words.into(), child, log })
    }

    fn output(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&read(&self.log)?).into_owned())
    }

    pub fn wait_for(&self, text: &str) -> Result {
        wait::until(&format!("`{}` to say `{text}`", self.words), || self.output(), |it| it.contains(text))
            .map(drop)
    }

    /// Waits for its end, checks the exit code and each text, and gives all that it printed.
    pub fn ends(mut self, code: i32, texts: &[&str]) -> Result<String> {
        let what = format!("`{}` to end; see {}", self.words, self.log.display());
        let status = wait::until(&what, || self.child.try_wait().doing(&what), Option::is_some)?;
        let (ended, output) = (status.and_then(|it| it.code()), self.output()?);
        let is_right = ended == Some(code) && texts.iter().all(|text| output.contains(text));
        ensure!(is_right, "`{}` should give {code} and {texts:?}, and gave {ended:?}:\n{output}", self.words);
        Ok(output)
    }
}

/// `status` through a guest agent, which may miss its few seconds on a busy host and is then asked again.
pub fn status(lab: &Lab, options: &str, code: i32, texts: &[&str]) -> Result<String> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        match Call::start(lab, &format!("status {options}"))?.ends(code, texts) {
            Err(error) if attempts < 5 && error.to_string().contains("guest agent does not answer") => {}
            outcome => return outcome,
        }
    }
}
