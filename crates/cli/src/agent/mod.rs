//! `fumehood agent`.

mod policy;
mod profile;
mod seeds;
mod tell;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fumehood_plan::environment::HostEnvironment;
use fumehood_plan::executable::find_executable;
use fumehood_policy::{Backend, Policy, printable};
use fumehood_runtime::stored::{self, Agent, Connection, Error, Stored, base_urls};
use sha2::{Digest, Sha256};

use self::profile::Profile;
use self::seeds::Seeds;
use crate::options::PolicyOptions;
use crate::say;
use crate::stored::attend::{attend, exec_of};
use crate::summary::REFUSED;
use crate::{print, summary};

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "Examples:\n  \
    fumehood agent claude\n  \
    fumehood agent codex --allow-host @github -- exec 'fix the failing test'\n  \
    fumehood agent claude --show\n\n\
    Exit status: the agent's own, or as for `fumehood run`."
)]
pub struct Args {
    /// claude, codex, gemini, aider, opencode, or a profile in ~/.config/fumehood/agents
    agent: String,
    /// The sandbox's name, in place of one made from the agent's and the project's
    #[arg(long)]
    name: Option<String>,
    /// Let it edit the project itself, and not a private copy
    #[arg(long)]
    in_place: bool,
    /// Offer the port that its login in a browser comes back to
    #[arg(long)]
    login: bool,
    /// Print its profile, and run nothing
    #[arg(long)]
    show: bool,
    #[command(flatten)]
    options: PolicyOptions,
    /// Arguments for the agent
    #[arg(value_name = "ARG", last = true)]
    words: Vec<OsString>,
}

/// A fault's second line is its fix.
fn refused(fault: String) -> Error {
    Error::Refused(Vec::from_iter(fault.splitn(2, "\n  fix: ").map(printable)).join("\n  fix: "))
}

impl Args {
    fn sandbox_name(&self, project: &Path) -> String {
        let digest = Sha256::new()
            .chain_update(project.as_os_str().as_bytes())
            .chain_update([self.in_place.into()]);
        let (digest, folder) = (
            format!("{:.8x}", digest.finalize()),
            project.file_name().unwrap_or_default().to_string_lossy(),
        );
        let plain = |text: &str| {
            String::from_iter(
                text.chars()
                    .filter(|it| it.is_ascii_alphanumeric() || "-_".contains(*it))
                    .take(24),
            )
        };
        (self.name.clone())
            .unwrap_or_else(|| format!("{}-{}-{digest}", plain(&self.agent), plain(&folder)))
    }

    /// The real path.
    fn project(&mut self, home: &Path) -> Result<PathBuf, String> {
        self.options.default_to_this_workspace();
        let named = self
            .options
            .workspace
            .clone()
            .or(self.options.base()?.workspace)
            .unwrap_or_default();
        let real = named
            .canonicalize()
            .map_err(|error| format!("cannot reach {}: {error}", named.display()))?;
        if home.starts_with(&real) {
            return Err(format!(
                "{} holds your home, and is no project\n  fix: cd to the project first",
                real.display()
            ));
        }
        Ok(real)
    }

    /// Nothing may flow from one project's sandbox to another's.
    fn check(&self, stored: &Stored, project: &Path) -> Result<(), String> {
        let record = &stored.record;
        let difference = if record.project.as_deref() != Some(project) {
            "is another project's"
        } else if record.agent.as_ref().is_none_or(|it| it.name != self.agent) {
            "is not this agent's"
        } else if record.copied.is_some() == self.in_place {
            if self.in_place {
                "has a private copy"
            } else {
                "was made with --in-place"
            }
        } else {
            return Ok(());
        };
        Err(format!(
            "the sandbox {} {difference}\n  fix: choose another with --name",
            stored.name
        ))
    }
}

/// Options are added to those that a sandbox has already, unless they name a policy.
fn policy_for(args: Args, earlier: Option<&Stored>, profile: &Profile) -> Result<Policy, String> {
    let (mut policy, of_the_file) = match earlier.filter(|_| args.options.policy.is_none()) {
        Some(stored) => {
            let mut policy = stored.record.policy().map_err(|error| error.to_string())?;
            // A key that is placed again has only its new hosts.
            (policy.network.secrets).retain(|it| !args.options.places_the_secret(&it.name));
            // One that is running has its keys already.
            if matches!(Connection::open(stored), Ok(None)) {
                policy::drop_unset_secrets(&mut policy, profile);
            }
            if let Some(agent) = stored
                .record
                .agent
                .as_ref()
                .filter(|_| !args.options.closes_the_network())
            {
                base_urls::check(&policy, &policy::url_variables(profile), &agent.base_urls)
                    .map_err(|parts| parts.join("\n  fix: "))?;
            }
            (policy, Vec::new())
        }
        None => {
            let policy = args.options.base()?;
            let passed = policy::passed_whole(&policy, profile);
            (policy, passed)
        }
    };
    let of_last_time = earlier
        .and_then(|it| it.record.agent.as_ref())
        .map_or(&[][..], |it| &it.instructions);
    policy.read.retain(|path| !of_last_time.contains(path));
    policy::add_profile(&mut policy, profile)?;
    let (seccomp, has_no_network) = (policy.seccomp.clone(), args.options.closes_the_network());
    let mut policy = args.options.apply(policy)?;
    policy::vet(&policy, &of_the_file)?;
    if let Some(record) = earlier.map(|it| &it.record) {
        let has_same_root = record.policy().is_ok_and(|it| it.rootfs == policy.rootfs);
        if ![Backend::Auto, record.backend].contains(&policy.backend)
            || policy.seccomp != seccomp
            || !has_same_root
        {
            return Err("a sandbox keeps its first backend, image and seccomp profile\n  fix: make another with --name".into());
        }
        policy.backend = record.backend;
    }
    if !has_no_network {
        policy::add_secrets(&mut policy, profile)?;
    }
    policy.network.publish.extend(
        profile
            .callback_port
            .filter(|_| args.login)
            .map(fumehood_policy::Published::from),
    );
    Ok(policy)
}

pub fn run(args: Args) -> ExitCode {
    say::outcome(REFUSED, |warnings| session(args, warnings))
}

fn session(mut args: Args, warnings: &mut Vec<String>) -> stored::Result<ExitCode> {
    let host = HostEnvironment::read();
    let text = profile::text_of(&args.agent, &host).map_err(refused)?;
    if args.show {
        print::out(text);
        return Ok(ExitCode::SUCCESS);
    }
    let profile = Profile::parse(&text)
        .map_err(|fault| refused(format!("the profile of {}: {fault}", args.agent)))?;
    let installed = find_executable(profile.program.as_ref(), &host.search_path);
    let home = host
        .home
        .ok_or_else(|| refused("there is no home folder\n  fix: set HOME".into()))?;
    let project = args.project(&home).map_err(refused)?;
    let name = args.sandbox_name(&project);
    let earlier = match Stored::open(&name) {
        Err(Error::Missing(_)) => None,
        opened => Some(opened?),
    };
    earlier
        .iter()
        .try_for_each(|it| args.check(it, &project))
        .map_err(refused)?;

    let own_words = std::mem::take(&mut args.words);
    let (agent_name, is_under_review, is_new) =
        (args.agent.clone(), !args.in_place, earlier.is_none());
    let mut instructions = policy::instructions(&profile, &home, &project);
    let mut policy = policy_for(args, earlier.as_ref(), &profile).map_err(refused)?;
    let (program, word) = policy::program(&profile, &policy, installed).map_err(refused)?;
    instructions.extend(Some(word.clone()).filter(|it| it.is_absolute()));
    policy::finish(&mut policy, &instructions).map_err(refused)?;
    let words = [word.into()]
        .into_iter()
        .chain(profile.arguments.iter().map(OsString::from));
    let words = Vec::from_iter(words.chain(own_words));
    let _held = is_new
        .then(|| crate::image::provide(&mut policy))
        .transpose()?;
    let Seeds { files, left_out } = Seeds::of(&profile, &policy, &home);
    let url_variables = policy::url_variables(&profile);
    let before = earlier.as_ref().and_then(|it| it.record.agent.as_ref());
    let before = before.map(|it| it.base_urls.clone()).unwrap_or_default();
    let base_urls =
        base_urls::digests(&url_variables, &before).map_err(|error| refused(error.to_string()))?;
    let agent = Agent {
        name: agent_name,
        program,
        instructions,
        seeds: files,
        base_urls,
        url_variables,
    };
    let mut stored = match earlier {
        Some(stored) => stored,
        None => stored::create(
            &name,
            &policy,
            is_under_review,
            Some(agent.clone()),
            &mut say::progress(),
            warnings,
        )?,
    };
    let policy = Policy {
        backend: stored.record.backend,
        ..policy
    };
    let session = stored::begin_session(&mut stored, &policy, agent)?;
    let connection = stored::connect(&stored, warnings)?;
    tell::at_the_start(&stored, &policy, &profile, is_new, left_out);
    say::warn(&std::mem::take(warnings));

    let receipt = attend(&connection, exec_of(words, &policy))?;
    print::err(summary::of(&receipt, &policy.limits));
    let ended = [
        tell::at_the_end(&stored, warnings),
        stored::end_session(&stored, session),
    ];
    ended
        .iter()
        .filter_map(|it| it.as_ref().err())
        .for_each(say::error);
    Ok(receipt
        .output_error
        .map_or(receipt.outcome.exit_code(), |_| REFUSED)
        .into())
}
