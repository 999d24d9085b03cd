use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use super::{Exit, Output};
use crate::faults::{Fault, logs};
use crate::status::{fault_block, safe_fault};

#[derive(clap::Args)]
pub struct Arguments {
    /// The log [default: stdin]
    file: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, out: Output) -> Exit {
    let path = arguments.file.as_ref().filter(|path| path.as_os_str() != "-");
    let name = path.map_or_else(|| "stdin".to_owned(), |path| path.display().to_string());
    let reader: Box<dyn Read> = match path.map(File::open) {
        Some(Ok(file)) => Box::new(file),
        Some(Err(error)) => return out.error(Exit::WrongCall, format!("{name}: {error}")),
        None if io::stdin().is_terminal() && arguments.file.is_none() => {
            return out.error(
                Exit::WrongCall,
                "name a log file, or pipe one in: journalctl -b | joinagent explain",
            );
        }
        None => Box::new(io::stdin()),
    };
    let (faults, errors): (Vec<Fault>, _) = match logs::explain(reader) {
        Ok(it) => (it.faults.iter().map(safe_fault).collect(), it.errors),
        Err(error) => return out.error(Exit::WrongCall, format!("{name}: {error}")),
    };
    if out.is_json {
        out.json(&serde_json::json!({"faults": faults, "errors": errors}));
    } else if faults.is_empty() {
        out.print("no known fault shows in this log\n");
    } else {
        out.print(
            &faults.iter().map(|fault| fault_block(fault, false, out.palette)).collect::<Vec<_>>().join("\n"),
        );
    }
    if !errors.is_empty() {
        out.aside("\nIts commonest errors, which may be harmless:");
        errors.iter().for_each(|it| out.aside(&format!("{:>6} x  {}", it.count, it.message)));
    }
    if faults.is_empty() { Exit::Success } else { Exit::Failed }
}
