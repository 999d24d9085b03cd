//! Writes what the packages carry beside the programs: manual pages, completions and the JSON Schema.
//!
//! An example and not a command, so that the generators add nothing to the programs.
//! `cargo run --example manuals FOLDER` fills `FOLDER/PROGRAM/`, laid out as `/usr/share` is.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::Command;
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/NAME"),
    (Shell::Fish, "fish/vendor_completions.d/NAME.fish"),
    (Shell::Zsh, "zsh/site-functions/_NAME"),
];

fn main() -> io::Result<()> {
    let folder = std::env::args_os().nth(1).map(PathBuf::from);
    let folder = folder.ok_or_else(|| io::Error::other("usage: manuals FOLDER"))?;
    for mut program in joinagent::command_lines() {
        let name = program.get_name().to_owned();
        let share = folder.join(&name);
        let mut documented = program.clone().disable_help_subcommand(true);
        documented.build();
        write_pages(&documented, &share.join("man/man1"))?;
        for (shell, path) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, &name, &mut script);
            write(&share.join(path.replace("NAME", &name)), &script)?;
        }
    }
    let schema = format!("{:#}\n", joinagent::config_schema());
    write(&folder.join("joinagent/joinagent/config.schema.json"), schema.as_bytes())
}

/// A page for this command, and one for each below it.
fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    let manual =
        clap_mangen::Man::new(command.clone()).source(concat!("joinagent ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    manual.render(&mut page)?;
    write(&folder.join(manual.get_filename()), &page)?;
    command
        .get_subcommands()
        .filter(|below| !below.is_hide_set())
        .try_for_each(|below| write_pages(below, folder))
}

fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, contents)
}
