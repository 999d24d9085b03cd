//! Copies of the status file: `report.files`, and the mirror for a guest agent that SELinux confines.

use std::io;

use super::{Context, Update, cannot_write, off_thread};
use crate::host::{Files, HostError, PUBLIC};

/// The one directory that a confined guest agent may read.
const CONFINED_DIR: &str = "/var/log/qemu-ga";
pub const MIRROR: &str = "/var/log/qemu-ga/joinagent.json";

/// An earlier run's verdict must not pass for this one's.
pub fn remove_mirror(files: &Files) {
    let _ = files.remove(MIRROR);
}

fn is_in_memory(path: &&String) -> bool {
    path.starts_with("/run/")
}

/// The copies that cost no wait for a disk.
pub(super) fn publish(update: &Update<'_>) -> Result<(), HostError> {
    let paths = update.settings.report.files.iter().map(|path| &path.0).filter(is_in_memory);
    write_all(update.files, &paths.cloned().collect::<Vec<_>>(), &update.snapshot.to_json())
}

/// The others.
pub(super) async fn run(context: &Context) {
    let files = &context.host.files;
    let write = async |current: &super::feed::Current| {
        let listed = current.settings.files.iter().map(|path| &path.0).filter(|path| !is_in_memory(path));
        let is_confined = files.exists("/sys/fs/selinux/enforce") && files.exists(CONFINED_DIR);
        let mirror = is_confined.then(|| MIRROR.to_owned());
        let paths: Vec<String> = mirror.into_iter().chain(listed.cloned()).collect();
        if paths.is_empty() {
            return Ok(());
        }
        let (files, document) = (files.clone(), current.snapshot.to_json());
        off_thread("a copy", move || write_all(&files, &paths, &document)).await
    };
    context.feed.keep_current("a copy on disk", write).await;
}

/// One that fails does not keep the others from being written.
fn write_all(files: &Files, paths: &[String], document: &str) -> Result<(), HostError> {
    let write = |path: &String| match files.locate(path).metadata() {
        // A device or a pipe would be replaced, not written to.
        Ok(found) if !found.is_file() => {
            Err(cannot_write(path, io::Error::other("it is not a regular file")))
        }
        // On a full disk, an old copy could go on saying `ready`.
        _ => files.write(path, document, PUBLIC).map(drop).inspect_err(|_| drop(files.remove(path))),
    };
    paths.iter().map(write).collect::<Vec<_>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileTypeExt;

    use super::*;
    use crate::faults::Stage;
    use crate::report::testing::{Bench, until};

    #[tokio::test]
    async fn each_copy_is_written_although_one_is_a_pipe_which_stays() {
        let bench = Bench::new("report: {files: [/pipe, /srv/status.json, /run/other/status.json]}");
        let files = &bench.scratch.host.files;
        nix::unistd::mkfifo(&files.locate("/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let document = bench.reach(Stage::Host).to_json();
        assert_eq!(bench.scratch.read("/run/other/status.json"), document);
        bench.beside(until(|| bench.trouble().contains("/pipe: it is not a regular file"))).await;
        assert_eq!(bench.scratch.read("/srv/status.json"), document);
        assert!(files.locate("/pipe").metadata().unwrap().file_type().is_fifo());
    }

    #[tokio::test]
    async fn the_mirror_is_written_only_under_selinux() {
        let bench = Bench::new("report: {files: [/last]}");
        let files = &bench.scratch.host.files;
        files.create_dir("/var/log/qemu-ga", 0o755).unwrap();
        bench.reach(Stage::Host);
        bench.beside(until(|| files.exists("/last"))).await;
        assert!(!files.exists(MIRROR));
        bench.scratch.write("/sys/fs/selinux/enforce", "1");
        let document = bench.reach(Stage::Join).to_json();
        bench.beside(until(|| files.exists(MIRROR))).await;
        assert_eq!((bench.scratch.read(MIRROR), bench.scratch.mode(MIRROR)), (document, 0o644));
    }

    #[test]
    fn a_copy_that_cannot_be_renewed_goes() {
        let scratch = crate::host::fake::Scratch::new();
        // Too long to leave room for the temporary file's name.
        let (files, path) = (&scratch.host.files, format!("/{}", "a".repeat(250)));
        std::fs::write(files.locate(&path), "ready").unwrap();
        assert!(write_all(files, std::slice::from_ref(&path), "degraded").is_err() && !files.exists(&path));
    }
}
