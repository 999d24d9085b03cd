use proptest::prelude::*;

use super::*;

const DEADLINE: Duration = Duration::from_secs(600);

fn at(second: u64) -> Duration {
    Duration::from_secs(second)
}

fn failed(code: Code) -> Outcome {
    Fault::new(code, "summary").into()
}

/// One pass in which every stage is done, except the one named.
fn pass(scheduler: &mut Scheduler, stuck: Option<(Stage, Outcome)>, now: Duration) -> Duration {
    let mut next = scheduler.on(Event::Woken, now);
    loop {
        match next {
            Next::Pause(pause) => return pause,
            Next::Run(stage) => {
                scheduler.configured(DEADLINE, now);
                let outcome = stuck
                    .clone()
                    .filter(|(it, _)| *it == stage)
                    .map_or(Outcome::Done, |(_, outcome)| outcome);
                next = scheduler.on(Event::Finished { outcome, jitter: 0.0 }, now);
            }
        }
    }
}

fn stuck_at(stage: Stage, outcome: Outcome) -> Scheduler {
    let mut scheduler = Scheduler::new(DEADLINE, None);
    pass(&mut scheduler, Some((stage, outcome)), at(0));
    scheduler
}

#[test]
fn a_retryable_fault_waits_and_fails_at_the_deadline() {
    let scheduler = stuck_at(Stage::Server, failed(Code::ServerUnreachable));
    assert_eq!((scheduler.state(at(599)), scheduler.state(at(600))), (State::Waiting, State::Failed));
    assert_eq!(scheduler.faults(None, at(600))[0].code, Code::ServerUnreachable);
}

#[test]
fn a_fault_that_needs_a_person_fails_at_once_and_goes_on_when_it_clears() {
    let mut scheduler = stuck_at(Stage::Server, failed(Code::TokenRejected));
    assert_eq!(scheduler.state(at(0)), State::Failed);
    pass(&mut scheduler, None, at(7));
    assert_eq!(scheduler.state(at(7)), State::Ready);
    let server = &scheduler.records(at(99))[Stage::Server as usize];
    assert_eq!((server.attempts, server.seconds), (2, 7.0));
    assert_eq!(scheduler.records(at(99))[Stage::Host as usize].attempts, 1);
}

#[test]
fn a_recheck_keeps_showing_the_stuck_stage_unless_an_earlier_one_fails() {
    let mut scheduler = stuck_at(Stage::Join, failed(Code::KubeletConfigInvalid));
    assert_eq!(scheduler.on(Event::Woken, at(1)), Next::Run(Stage::Config));
    assert_eq!((scheduler.stage(), scheduler.state(at(1))), (Stage::Join, State::Failed));
    pass(&mut scheduler, Some((Stage::Host, failed(Code::SwapEnabled))), at(2));
    assert_eq!(scheduler.stage(), Stage::Host);
    assert_eq!(scheduler.records(at(2))[Stage::Join as usize].outcome, StageOutcome::Pending);
}

#[test]
fn probes_repeat_briskly_for_five_minutes_and_lost_work_backs_off() {
    let pauses = |outcome: Outcome, seconds: &[u64]| -> Vec<f64> {
        let mut scheduler = Scheduler::new(DEADLINE, None);
        let stuck = Some((Stage::Join, outcome));
        seconds.iter().map(|&now| pass(&mut scheduler, stuck.clone(), at(now)).as_secs_f64()).collect()
    };
    assert_eq!(
        pauses(failed(Code::Unknown), &[0, 1, 2, 3, 299, 300, 400]),
        [0.5, 1.0, 1.5, 1.5, 1.5, 16.0, 30.0]
    );
    let aborted = Outcome::Aborted(vec![Fault::new(Code::Unknown, "")]);
    assert_eq!(pauses(aborted, &[0, 1, 2, 3, 4]), [2.0, 4.0, 8.0, 16.0, 30.0]);
}

#[test]
fn the_time_of_a_failed_probe_counts_toward_the_next_but_some_pause_remains() {
    for (took, pause) in [(400, 1100), (1200, 500), (9000, 500)] {
        let mut scheduler = Scheduler::new(DEADLINE, None);
        for second in 0..3 {
            pass(&mut scheduler, Some((Stage::Config, failed(Code::Unknown))), at(second));
        }
        scheduler.on(Event::Woken, at(10));
        let end = Event::Finished { outcome: failed(Code::Unknown), jitter: 0.0 };
        let next = scheduler.on(end, at(10) + Duration::from_millis(took));
        assert_eq!(next, Next::Pause(Duration::from_millis(pause)), "{took}");
    }
}

#[test]
fn jitter_only_shortens_a_pause() {
    let mut scheduler = Scheduler::new(DEADLINE, None);
    scheduler.on(Event::Woken, at(0));
    let next = scheduler.on(Event::Finished { outcome: Outcome::Pending, jitter: 1.0 }, at(0));
    assert_eq!(next, Next::Pause(Duration::from_millis(1500)));
}

#[test]
fn a_silent_stage_is_named_at_the_deadline() {
    let scheduler = stuck_at(Stage::Host, Outcome::Pending);
    assert_eq!(scheduler.faults(Some("hook mount"), at(599)), []);
    let fault = &scheduler.faults(Some("hook mount"), at(600))[0];
    assert_eq!((fault.code, fault.stage, &fault.evidence[0][..]), (Code::Unknown, Stage::Host, "hook mount"));
}

#[test]
fn retry_restarts_the_deadline_and_an_edit_does_not() {
    let stuck = Some((Stage::Server, failed(Code::ServerUnreachable)));
    let mut scheduler = stuck_at(Stage::Server, failed(Code::ServerUnreachable));
    scheduler.reconfigured(at(100));
    pass(&mut scheduler, stuck.clone(), at(100));
    assert_eq!(scheduler.verdict_due(), Some(at(600)));
    scheduler.retry(at(200));
    pass(&mut scheduler, stuck, at(200));
    assert_eq!(scheduler.verdict_due(), Some(at(800)));
}

#[test]
fn progress_after_the_deadline_is_running_again() {
    let mut scheduler = stuck_at(Stage::Server, failed(Code::ServerUnreachable));
    pass(&mut scheduler, Some((Stage::Ready, Outcome::Pending)), at(700));
    assert_eq!(scheduler.state(at(700)), State::Running);
}

#[test]
fn idle_has_no_deadline() {
    let scheduler = stuck_at(Stage::Config, Outcome::Idle);
    assert_eq!(scheduler.state(at(99_999)), State::Idle);
}

#[test]
fn a_joined_node_is_degraded_after_five_minutes_or_when_deleted() {
    let mut scheduler = Scheduler::new(DEADLINE, None);
    pass(&mut scheduler, None, at(0));
    pass(&mut scheduler, Some((Stage::Ready, failed(Code::CniNotReady))), at(5000));
    assert_eq!((scheduler.state(at(5299)), scheduler.state(at(5300))), (State::Waiting, State::Degraded));
    pass(&mut scheduler, Some((Stage::Ready, failed(Code::NodeDeleted))), at(5001));
    assert_eq!(scheduler.state(at(5001)), State::Degraded);
}

fn any_outcome() -> impl Strategy<Value = Outcome> {
    prop_oneof![
        12 => Just(Outcome::Done),
        1 => Just(Outcome::Pending),
        1 => Just(Outcome::Idle),
        1 => Just(failed(Code::ServerUnreachable)),
        1 => Just(Outcome::Aborted(vec![Fault::new(Code::KubeletConfigInvalid, "")])),
    ]
}

proptest! {
    #![proptest_config(crate::properties::seeded())]

    #[test]
    fn ready_needs_evidence_and_a_verdict_with_a_fault_comes_by_the_deadline(
        steps in prop::collection::vec((any_outcome(), 0..400u64, 0..12u8), 1..200),
    ) {
        let mut scheduler = Scheduler::new(DEADLINE, None);
        let mut now = at(0);
        let mut next = scheduler.on(Event::Woken, now);
        let mut last_passed = [false; Stage::ALL.len()];
        for (outcome, elapsed, kind) in steps {
            now += at(elapsed);
            scheduler.configured(DEADLINE, now);
            match kind {
                0 => scheduler.retry(now),
                1 => scheduler.reconfigured(now),
                _ => {}
            }
            let event = match (kind, next) {
                (2, _) | (_, Next::Pause(_)) => Event::Woken,
                (_, Next::Run(stage)) => {
                    last_passed[stage as usize] = outcome == Outcome::Done;
                    Event::Finished { outcome, jitter: 0.5 }
                }
            };
            next = scheduler.on(event, now);
            let state = scheduler.state(now);
            prop_assert!(state != State::Ready || last_passed.iter().all(|&passed| passed));
            let needs_fault = matches!(state, State::Waiting | State::Failed | State::Degraded);
            prop_assert_eq!(needs_fault, !scheduler.faults(None, now).is_empty());
            let pause_is_bounded = !matches!(next, Next::Pause(pause) if pause.is_zero() || pause > GUARD_PAUSE);
            prop_assert!(pause_is_bounded);
            // Only the last hooks run without a deadline, and they have limits of their own.
            if matches!(state, State::Running | State::Waiting) && scheduler.stage() != Stage::Finish {
                scheduler.configured(DEADLINE, now);
                let due = scheduler.verdict_due().unwrap();
                prop_assert!(due <= now + DEADLINE);
                prop_assert!(matches!(scheduler.state(due), State::Failed | State::Degraded));
            }
        }
    }
}
