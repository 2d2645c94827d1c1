//! What may give the user root, depending on things that were not read. These keep the answer from
//! being "no", and are reported as notes.

use crate::catalog::commands::is_among;
use crate::catalog::commands::sets_user_id;
use crate::model::{Chain, Container, Escalation, Invocation, Means, Phase};
use crate::source::{Sources, UNKNOWN};
use crate::{limits, paths};

/// Whoever connects to one of these runs commands as the account that started it.
const SERVERS: &str = "ttyd gotty wetty shellinaboxd code-server openvscode-server jupyter \
    jupyter-lab jupyter-notebook dockerd";
/// These are made to be set-user-ID.
const TRUSTED: &str = "sudo su passwd mount umount ping newuidmap newgidmap fusermount \
    bwrap chrome-sandbox chrome_sandbox fixuid";

pub fn find(container: &Container, sources: &mut Sources) -> Option<Escalation> {
    let runs = container.machine.trace.invocations();
    let mut runs = runs.filter(|run| run.as_root && run.phase != Phase::HOST);
    let may_switch = !container.forbids_set_user_id();
    let by_command = runs.find_map(|run| {
        let reason = server(run).or_else(|| change(run).filter(|_| may_switch))?;
        Some(Chain::new(reason).link(run.span, "this command"))
    });
    let chain = by_command
        .or_else(|| lenient_pam(container).filter(|_| may_switch))
        .or_else(|| written_password(container, sources).filter(|_| may_switch))
        .or_else(|| cron_job(container, sources))?;
    Some(Escalation {
        means: Means::Files,
        certain: false,
        chain,
    })
}

fn server(run: &Invocation) -> Option<String> {
    (run.phase.is_live() && is_among(&run.name, SERVERS) && !run.has("--version")).then(|| {
        format!(
            "`{}` runs as root, and runs commands for whoever it admits",
            run.name
        )
    })
}

fn change(run: &Invocation) -> Option<String> {
    let mentions = |part: &str| run.words().any(|word| word.contains(part));
    let reason = match run.name.as_str() {
        "chmod" | "install" => {
            let name = set_user_id(run).find(|name| !is_among(name, TRUSTED))?;
            return Some(format!(
                "`{}` is set-user-ID, and what it does was not read",
                name.replace(UNKNOWN, "...")
            ));
        }
        "sed" if mentions("/etc/pam.d/su") || mentions("/etc/sudoers") && mentions("s/^#") => {
            "an edit to the rules for becoming root was not followed"
        }
        "useradd" | "usermod"
            if run
                .option(&["-p", "--password"])
                .is_some_and(|hash| !hash.text.starts_with(['*', '!'])) =>
        {
            PASSWORD
        }
        "passwd" if !run.input.is_empty() => PASSWORD,
        // Without a password field in `/etc/passwd`, an account needs none.
        "sed" | "perl" | "awk" | "ed"
            if run.has(SHADOW) || run.has("/etc/passwd") && mentions("::") =>
        {
            PASSWORD
        }
        "ansible-playbook" | "ansible-pull" | "puppet" | "chef-solo" | "salt-call"
            if !run.has("--version") =>
        {
            "the image is set up by a tool whose steps were not read"
        }
        _ => return None,
    };
    Some(reason.to_owned())
}

const SHADOW: &str = "/etc/shadow";
const PASSWORD: &str = "an account gets a password, which may be enough for `su` or `sudo`";

/// The names of the programs that a `chmod` or an `install` makes set-user-ID.
pub fn set_user_id(run: &Invocation) -> impl Iterator<Item = &str> {
    let mode = match run.name.as_str() {
        "chmod" => run.operands().next().cloned(),
        "install" => run.option(&["-m", "--mode"]).or_else(|| {
            run.arguments
                .iter()
                .find_map(|word| Some(word.with_text(word.text.strip_prefix("-m")?)))
        }),
        _ => None,
    };
    let sets = mode.as_ref().is_some_and(|mode| sets_user_id(&mode.text));
    let files = run
        .operands()
        .skip(1)
        .filter(move |file| sets && (run.name == "chmod" || file.text.contains('/')));
    files.map(|file| paths::name(&file.text))
}

/// A line that the project puts in the password file, and that does not lock its account.
fn written_password(container: &Container, sources: &mut Sources) -> Option<Chain> {
    let files = &container.machine.files;
    let lines = files.lines(|path| path == SHADOW, sources);
    let line = lines.iter().find(|line| {
        let hash = line.text.split(':').nth(1);
        hash.is_some_and(|hash| !hash.starts_with(['*', '!']))
    })?;
    Some(Chain::new(PASSWORD).link(line.span, "this line"))
}

fn lenient_pam(container: &Container) -> Option<Chain> {
    let mut chunks = container.machine.files.written_chunks();
    let line = chunks.find(|chunk| {
        chunk.text.contains("sufficient")
            && (chunk.text.contains("pam_permit") || chunk.text.contains("trust"))
    })?;
    Some(Chain::new("a PAM rule asks for no password").link(line.span, "this rule"))
}

/// A job of root's that names a path which the user can write. Something unseen may start cron.
fn cron_job(container: &Container, sources: &mut Sources) -> Option<Chain> {
    let (files, user) = (&container.machine.files, container.user_name());
    let is_table = |path: &str| {
        path.starts_with("/etc/cron") && !path.contains("/crontabs/")
            || path.contains("/cron") && paths::name(path) == "root"
    };
    let mut lines = files.lines(is_table, sources);
    let installs = container.machine.trace.invocations().filter(|run| {
        run.name == "crontab"
            && run.as_root
            && run.option(&["-u"]).is_none_or(|owner| owner.text == "root")
    });
    for run in installs.take(limits::LAUNCHES) {
        lines.extend(run.input.iter().cloned());
        let table = run
            .operands()
            .last()
            .and_then(|path| files.get(&paths::join(&run.folder, &path.text), sources));
        lines.extend(
            table
                .and_then(|table| table.lines(sources))
                .unwrap_or_default(),
        );
    }
    lines.iter().take(limits::LAUNCHER_LINES).find_map(|line| {
        // A system table names the job's account after its time.
        let account = if line.text.starts_with('@') { 1 } else { 5 };
        if line.text.split_whitespace().nth(account) == Some(user) {
            return None;
        }
        let words = line
            .text
            .split(|c: char| c.is_whitespace() || "\"';&|".contains(c));
        let cause = words
            .filter(|word| word.starts_with('/'))
            .take(limits::LAUNCHES)
            .find_map(|path| files.maybe_writable_by(path, user))?;
        Some(
            Chain::new("a cron job of root's uses a path that the user can write")
                .link(line.span, "this job")
                .link(cause, "this makes it writable"),
        )
    })
}
