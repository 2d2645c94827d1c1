//! `fumehood policy`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fumehood_plan::planted::read_text;
use fumehood_policy::{MAX_POLICY_BYTES, printable, srt};
use fumehood_runtime::load::{load_policy, resolve_path};

use crate::options::PolicyOptions;
use crate::{devcontainer, learn, print, same_file};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print the policy that `run` would use with the same options, as a policy file
    Show {
        /// A built-in policy or a file, as with --policy
        #[arg(value_name = "NAME|FILE", conflicts_with = "policy")]
        name: Option<PathBuf>,
        #[command(flatten)]
        options: Box<PolicyOptions>,
    },
    /// Check policy files, and exit with 1 if any has a fault
    Check {
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Print srt's settings or a devcontainer.json as a policy, and list what does not carry over
    Import {
        /// Such as ~/.srt-settings.json; its relative paths start at the current folder
        file: PathBuf,
    },
    /// Run a command, still confined, and print a policy that would allow what was denied
    Learn(Box<learn::Args>),
}

pub fn run(action: Action) -> ExitCode {
    let results = match action {
        Action::Show { name, mut options } => {
            options.policy = name.or(options.policy);
            let policy =
                same_file::check_stdout(options.file()).and_then(|()| options.into_policy());
            vec![policy.and_then(|policy| policy.to_toml().map_err(|error| error.to_string()))]
        }
        Action::Import { file } => {
            let checked = same_file::check_stdout([("the settings", file.clone())]);
            vec![checked.and_then(|()| import(&file))]
        }
        Action::Learn(args) => return learn::run(*args),
        Action::Check { files } => files.into_iter().map(check).collect(),
    };
    let status = if results.iter().all(Result::is_ok) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    };
    for result in results {
        result.map_or_else(print::error, print::out);
    }
    status
}

fn import(file: &Path) -> Result<String, String> {
    if devcontainer::is_named_so(file) {
        return devcontainer::import(file);
    }
    let convert = || -> Result<String, Box<dyn std::error::Error>> {
        let current = std::env::current_dir()?;
        let resolve = |path: &str| resolve_path(&current, Path::new(path));
        let imported = srt::import(&read_text(file, MAX_POLICY_BYTES)?, &current, &resolve)?;
        let mut text = String::new();
        for note in imported.notes.iter().map(|note| printable(note)) {
            print::err(format_args!("fumehood: not carried over: {note}\n"));
            text += &format!("# Not carried over: {note}\n");
        }
        Ok(text + &imported.policy.to_toml()?)
    };
    convert().map_err(|error| format!("cannot import {}: {error}", file.display()))
}

fn check(file: PathBuf) -> Result<String, String> {
    let policy = load_policy(&file).map_err(|error| error.to_string())?;
    policy.check().map_err(|error| error.to_string())?;
    let profile = policy
        .seccomp
        .as_deref()
        .map(fumehood_plan::seccomp::Profile::load);
    profile.transpose().map_err(|refusal| refusal.problem)?;
    Ok(format!("{}: ok\n", printable(&file.to_string_lossy())))
}
