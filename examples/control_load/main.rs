//! Loads a control endpoint on loopback, and fails if it misses a goal or loses a report.
//!
//! Usage: cargo run --example control_load -- PATH-OF-joinagent-control

#![allow(clippy::unwrap_used)]

mod endpoint;
#[path = "../../tests/control/pki.rs"]
mod pki;
#[path = "../../tests/control/samples.rs"]
mod samples;

use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use endpoint::Endpoint;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrIn, bind, connect, socket};

const MACHINES: usize = 5000;
const LARGE_FLEET: usize = 50_000;
const REPORTS: usize = 20;
/// Nearly as many connections as the endpoint allows by default.
const SENDERS: usize = 500;
const PAGES: u32 = 50;
const PAGE_PAUSE: Duration = Duration::from_secs(2);
const STAGES: [&str; 10] =
    ["config", "network", "identity", "host", "server", "install", "runtime", "join", "ready", "finish"];

/// Every machine's report number `step`. One machine in ten gets stuck.
fn wave(step: usize, machines: usize) -> Vec<String> {
    let pattern = |state, stage| samples::report(0, step, state, stage).to_string();
    let healthy = pattern(if step == REPORTS - 1 { "ready" } else { "running" }, STAGES[step / 2]);
    let stuck = [4, 7].map(|at| if step / 2 < at { healthy.clone() } else { pattern("failed", STAGES[at]) });
    let reports = (0..machines).map(|number| {
        let named =
            stuck.get(number % 20).unwrap_or(&healthy).replace("worker-0", &format!("worker-{number}"));
        named.replace(&samples::machine(0), &samples::machine(number))
    });
    reports.collect()
}

/// Gives each sender its share of the machines, and returns the seconds that all took.
fn in_parallel(machines: usize, send: impl Fn(Vec<usize>) + Sync) -> f64 {
    let (start, send) = (Instant::now(), &send);
    thread::scope(|scope| {
        for sender in 0..SENDERS {
            scope.spawn(move || send((sender..machines).step_by(SENDERS).collect()));
        }
    });
    start.elapsed().as_secs_f64()
}

/// Prints a figure beside its goal, and says whether that is met.
fn judge(what: &str, figure: f64, goal: impl std::ops::RangeBounds<f64> + std::fmt::Debug) -> bool {
    println!(
        "{what}: {figure:.0}{}",
        if goal.contains(&figure) { String::new() } else { format!(", which misses {goal:?}") }
    );
    goal.contains(&figure)
}

/// Repeats each of `loads` for as long as `work` takes.
fn under_load<T>(loads: Vec<impl FnMut() + Send>, work: impl FnOnce() -> T) -> T {
    let (is_done, until) = (&AtomicBool::new(false), Instant::now() + Duration::from_secs(300));
    thread::scope(|scope| {
        for mut load in loads {
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) && Instant::now() < until {
                    load();
                }
            });
        }
        let result = work();
        is_done.store(true, Ordering::Relaxed);
        result
    })
}

fn throughput(program: &Path, has_tls: bool) -> bool {
    let (endpoint, waves) =
        (&Endpoint::start(program, has_tls), Vec::from_iter((0..REPORTS).map(|step| wave(step, MACHINES))));
    let read = || {
        ["/", "/v1/machines", "/metrics"].iter().for_each(|path| drop(endpoint.get(path)));
        thread::sleep(PAGE_PAUSE);
    };
    let send = |machines: Vec<usize>| {
        let mut connection = endpoint.connect();
        waves.iter().for_each(|wave| machines.iter().for_each(|&number| connection.post(&wave[number])));
    };
    let rate = (MACHINES * REPORTS) as f64 / under_load(vec![read], || in_parallel(MACHINES, send));
    in_parallel(MACHINES, |machines| {
        let mut connection = endpoint.connect();
        machines.iter().for_each(|&it| assert_eq!(connection.count_history(&samples::machine(it)), REPORTS));
    });
    let what = format!("reports a second, {} TLS", if has_tls { "with" } else { "without" });
    judge(&what, rate, if has_tls { 5000.0.. } else { 10_000.0.. })
        & judge("  MiB resident at the peak", endpoint.peak_mib(), ..100.0)
}

/// The median and the longest time of a report, in milliseconds. Each is on a new connection from 127.0.0.2.
fn report_times(endpoint: &Endpoint, run: &str) -> [f64; 2] {
    let time = |sequence| {
        thread::sleep(Duration::from_millis(50));
        let report =
            samples::report(0, sequence, "running", "host").to_string().replace("5f0c9a7e21d4b386", run);
        let (start, own) =
            (Instant::now(), socket(AddressFamily::Inet, SockType::Stream, SockFlag::empty(), None).unwrap());
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&own);
        bind(descriptor, &SockaddrIn::new(127, 0, 0, 2, 0)).unwrap();
        connect(descriptor, &SockaddrIn::new(127, 0, 0, 1, endpoint.address.port())).unwrap();
        endpoint.speak_on(own.into()).post(&report);
        start.elapsed().as_secs_f64() * 1000.0
    };
    let mut times = Vec::from_iter((0..200).map(time));
    times.sort_by(f64::total_cmp);
    [times[100], times[199]]
}

/// The hoarder opens all its connections anew each second, as its old ones are closed.
fn beside_a_hoarder(program: &Path, count: usize) -> bool {
    let endpoint = &Endpoint::start(program, false);
    let hoard = || {
        let _held = Vec::from_iter((0..count).map(|_| TcpStream::connect(endpoint.address).unwrap()));
        thread::sleep(Duration::from_secs(1));
    };
    let [median, longest] = under_load(vec![hoard], || report_times(endpoint, "hoarded"));
    judge(
        &format!("ms for a report beside {count} idle connections: {median:.0} at the median, and at most"),
        longest,
        ..1000.0,
    )
}

fn large_fleet(program: &Path) -> bool {
    let (endpoint, reports) = (&Endpoint::start(program, false), wave(REPORTS - 1, LARGE_FLEET));
    in_parallel(LARGE_FLEET, |machines| {
        let mut connection = endpoint.connect();
        machines.iter().for_each(|&number| connection.post(&reports[number]));
    });
    let page = |number: u32| {
        let mut pause = PAGE_PAUSE * number / PAGES;
        move || {
            thread::sleep(std::mem::replace(&mut pause, PAGE_PAUSE));
            endpoint.get(["/", "/?q=worker-49", "/?state=ready"][number as usize % 3]);
        }
    };
    let [median, longest] = under_load((0..PAGES).map(page).collect(), || report_times(endpoint, "watched"));
    let what = format!(
        "ms for a report with {LARGE_FLEET} machines and {PAGES} open pages: {median:.0} at the median, and at most"
    );
    let mut is_met =
        judge(&what, longest, ..50.0) & judge("  MiB resident at the peak", endpoint.peak_mib(), ..256.0);
    for form in [None, Some("--json")] {
        let mut list = Command::new(program);
        list.args([
            "machines",
            "--token-file",
            "operator-token",
            "--url",
            &format!("http://{}", endpoint.address),
        ])
        .args(form);
        let (mut list, mut peak) =
            (list.current_dir(&endpoint.folder).stdout(Stdio::null()).spawn().unwrap(), 0.0);
        while let Some(so_far) = endpoint::peak_mib(&list) {
            peak = so_far;
            thread::sleep(Duration::from_millis(5));
        }
        assert!(list.wait().unwrap().success());
        is_met &= judge(&format!("  MiB for `machines {}`", form.unwrap_or_default()), peak, ..64.0);
    }
    is_met
}

fn main() {
    let program =
        &std::fs::canonicalize(std::env::args().nth(1).expect("name the joinagent-control to measure"))
            .unwrap();
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    )
    .unwrap();
    let met = [
        throughput(program, false),
        throughput(program, true),
        beside_a_hoarder(program, 2000),
        beside_a_hoarder(program, 6000),
        large_fleet(program),
    ];
    assert!(!met.contains(&false), "a goal is missed");
}
