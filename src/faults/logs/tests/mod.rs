mod forms;
mod lines;
mod ranking;
mod seams;
mod secrets;
mod wordings;

use super::Diagnosis;
use crate::faults::{Code, Fault};

fn faults(log: &str) -> Vec<Fault> {
    let mut diagnosis = Diagnosis::new();
    log.lines().for_each(|line| diagnosis.feed(line));
    diagnosis.faults()
}

fn codes(log: &str) -> Vec<Code> {
    faults(log).iter().map(|fault| fault.code).collect()
}

fn explain(log: impl std::io::Read) -> Result<Vec<Fault>, super::ReadError> {
    super::explain(log).map(|it| it.faults)
}
