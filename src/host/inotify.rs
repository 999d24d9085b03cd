//! Whether root can still have inotify instances and watches. To count those in use would take a walk through every process.

use std::path::Path;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::FileView;

/// A kubelet takes about as many when it starts.
const SPARE_INSTANCES: usize = 8;

fn instance() -> nix::Result<Inotify> {
    Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)
}

fn lacks_watches() -> bool {
    // It is kept, since closing one that has had a watch blocks for milliseconds.
    static PROBE: OnceLock<Inotify> = OnceLock::new();
    let Some(probe) = PROBE.get().or_else(|| instance().ok().map(|new| PROBE.get_or_init(|| new))) else {
        return false;
    };
    let outcome = probe.add_watch("/", AddWatchFlags::IN_DELETE_SELF).and_then(|watch| probe.rm_watch(watch));
    let _ = probe.read_events();
    outcome == Err(Errno::ENOSPC)
}

/// For instances, and for watches. A scratch root has none in use.
pub fn is_used_up(files: &FileView, limits: [u64; 2]) -> [bool; 2] {
    if files.locate("/") != Path::new("/") {
        return [limits[0] < SPARE_INSTANCES as u64, limits[1] == 0];
    }
    let watches = lacks_watches();
    [
        (0..SPARE_INSTANCES)
            .map(|_| instance())
            .collect::<Result<Vec<_>, _>>()
            .is_err_and(|it| it == Errno::EMFILE),
        watches,
    ]
}
