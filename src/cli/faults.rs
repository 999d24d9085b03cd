use serde_json::json;

use super::{Exit, Output};
use crate::faults::{Code, Fault, RepairPolicy};

#[derive(clap::Args)]
pub struct Arguments {
    /// One fault's code [default: list them all]
    code: Option<String>,
}

fn described(code: Code) -> serde_json::Value {
    let entry = code.entry();
    let general = Fault::new(code, "");
    json!({"code": code, "stage": entry.stage, "retryable": entry.retryable, "summary": entry.title, "remedy": general.remedy, "commands": general.commands, "repair": entry.repair, "repair_summary": entry.repair_summary})
}

pub fn run(arguments: &Arguments, out: Output) -> Exit {
    let Some(wanted) = arguments.code.as_ref().map(|code| code.to_lowercase().replace('_', "-")) else {
        match out.is_json {
            true => {
                out.json(&json!({"faults": Code::ALL.iter().copied().map(described).collect::<Vec<_>>()}))
            }
            false => Code::ALL.iter().for_each(|code| {
                out.print(&format!("{code:<32}{:<10}{}\n", code.entry().stage, code.entry().title))
            }),
        }
        return Exit::Success;
    };
    let closeness = |code: &Code| strsim::jaro_winkler(&wanted, code.name());
    let nearest = Code::ALL
        .iter()
        .copied()
        .max_by(|a, b| closeness(a).total_cmp(&closeness(b)))
        .unwrap_or(Code::Unknown);
    if nearest.name() != wanted {
        return out.error(Exit::WrongCall, format!("there is no fault `{wanted}`; the nearest is {nearest}"));
    }
    if out.is_json {
        out.json(&described(nearest));
        return Exit::Success;
    }
    let entry = nearest.entry();
    let repair = match entry.repair {
        RepairPolicy::None => "none; it is only reported".to_owned(),
        RepairPolicy::Default => {
            format!("{} Turn it off with `repairs: {{{nearest}: false}}`.", entry.repair_summary)
        }
        RepairPolicy::OptIn => {
            format!("{} Turn it on with `repairs: {{{nearest}: true}}`.", entry.repair_summary)
        }
    };
    let outlook = if entry.retryable { "it may clear by itself" } else { "a person has to act" };
    out.print(&format!(
        "{nearest}: {}\n\nstage    {}; {outlook}\nrepair   {repair}\nremedy   {}\n",
        entry.title,
        entry.stage,
        Fault::new(nearest, "").remedy
    ));
    Exit::Success
}
