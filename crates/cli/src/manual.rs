//! `fumehood completions` and `fumehood man`, both made from the parser's own description.

use std::io::{self, Write};
use std::process::ExitCode;

use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::Roff;

use crate::print;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fumehood completions bash > ~/.local/share/bash-completion/completions/fumehood"
)]
pub struct CompletionArgs {
    shell: Shell,
}

pub fn completions(args: &CompletionArgs, mut command: clap::Command) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "fumehood", &mut script);
    show(Ok(script))
}

pub fn man(command: clap::Command) -> ExitCode {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut page = Vec::new();
    let whole = Man::new(command.clone()).source(concat!("fumehood ", env!("CARGO_PKG_VERSION")));
    let written = (whole.render_title(&mut page))
        .and_then(|()| whole.render_name_section(&mut page))
        .and_then(|()| describe(&mut command, &mut page));
    show(written.map(|()| page))
}

/// One page holds every command's help, so there is one file to install.
fn describe(command: &mut clap::Command, page: &mut impl Write) -> io::Result<()> {
    let mut section = Roff::new();
    let title = command.get_bin_name().unwrap_or("fumehood").to_uppercase();
    section.control("SH", [title.as_str()]).control("nf", []);
    for line in command.render_help().to_string().lines() {
        section.text([line.into()]);
    }
    section.control("fi", []).to_writer(page)?;
    command
        .get_subcommands_mut()
        .try_for_each(|inner| describe(inner, page))
}

fn show(text: io::Result<Vec<u8>>) -> ExitCode {
    match text {
        Ok(text) => {
            print::out(String::from_utf8_lossy(&text));
            ExitCode::SUCCESS
        }
        Err(error) => {
            print::error(error);
            ExitCode::FAILURE
        }
    }
}
