//! Programs and files on the host.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use crate::error::Doing;
use crate::{Error, Result};

/// An ordinary user's PATH lacks the folders where Debian keeps debugfs, sfdisk and dnsmasq.
fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_else(|_| "/usr/bin".into()))
}

pub fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&search_path()).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", search_path()).stdin(Stdio::null());
    command
}

/// Runs to the end and gives the standard output; a failure carries the error output.
pub fn run(command: &mut Command) -> Result<String> {
    run_with_input(command, "")
}

pub fn run_with_input(command: &mut Command, input: &str) -> Result<String> {
    Ok(outputs(command, input)?.0)
}

/// Standard output and error output of a command that succeeds. `input` must fit a pipe.
pub fn outputs(command: &mut Command, input: &str) -> Result<(String, String)> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().doing(describe(command))?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(input.as_bytes()).doing(describe(command))?;
    }
    let output = child.wait_with_output().doing(describe(command))?;
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    check(command, output.status, &stderr)?;
    Ok((String::from_utf8_lossy(&output.stdout).into_owned(), stderr))
}

/// Runs to the end with its output on the terminal.
pub fn run_visibly(command: &mut Command) -> Result {
    let status = command.status().doing(describe(command))?;
    check(command, status, "")
}

fn check(command: &Command, status: ExitStatus, output: &str) -> Result {
    if status.success() {
        return Ok(());
    }
    Err(Error::Command { command: describe(command), status: status.to_string(), output: output.into() })
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).doing(format_args!("read {}", path.display()))
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result {
    fs::write(path, contents).doing(format_args!("write {}", path.display()))
}

pub fn remove_folder(path: &Path) -> Result {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.doing(format_args!("remove {}", path.display())),
    }
}

/// Makes the folder, and empties it if it was there.
pub fn fresh_folder(path: &Path) -> Result {
    remove_folder(path)?;
    fs::create_dir_all(path).doing(format_args!("create {}", path.display()))
}

/// Every file below the folder, in a stable order.
pub fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).doing(format_args!("list {}", folder.display()))? {
        let path = entry.doing(format_args!("list {}", folder.display()))?.path();
        if path.is_dir() {
            files.extend(files_below(&path)?);
        } else {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// A background program, killed when dropped.
pub struct Daemon {
    child: Child,
    name: String,
    log: PathBuf,
}

impl Daemon {
    /// Starts it, with its output appended to `log`.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let open = || File::options().create(true).append(true).open(log).doing(log.display());
        let child = command.stdout(open()?).stderr(open()?).spawn().doing(describe(command))?;
        Ok(Self { child, name: command.get_program().to_string_lossy().into_owned(), log: log.into() })
    }

    /// User and system time, of all its threads.
    pub fn processor_seconds(&self) -> Result<f64> {
        let stat = read(Path::new(&format!("/proc/{}/stat", self.child.id())))?;
        let stat = String::from_utf8_lossy(&stat);
        let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Ok(ticks.filter_map(|it| it.parse::<f64>().ok()).sum::<f64>() / 100.0)
    }

    pub fn ensure_running(&mut self) -> Result {
        match self.child.try_wait().doing(&self.name)? {
            None => Ok(()),
            Some(_) => Err(Error::Ended { what: self.name.clone(), log: self.log.display().to_string() }),
        }
    }

    pub fn stop(&mut self) {
        // Either call fails only if the program has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop();
    }
}
