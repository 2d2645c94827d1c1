//! Finds the code that a job is about to run, and scans it.

use std::borrow::Cow;
use std::path::Path;

use fumehood_jail::Job;
use fumehood_jail::exec::Exec;
use fumehood_plan::Program;
use fumehood_policy::{Policy, Receipt, Scan, ScanMode};
use fumehood_scan::Language;

const INLINE: &str = "the command line";

/// The receipt of a run that the policy forbids because of its scan.
pub fn refusal(policy: &Policy, scan: Option<&Scan>) -> Option<Receipt> {
    let reason = "the policy runs only code that scans whole and clean\n  fix: change the code, or set `scan = \"warn\"` in the policy";
    (policy.scan == ScanMode::Refuse && scan != Some(&Scan::default()))
        .then(|| Receipt::refused(policy.backend, reason))
}

pub fn of(job: &Job) -> Scan {
    let folder = job.policy.workspace.as_deref().unwrap_or(Path::new(""));
    of_command(job, |path, language, scan| {
        fumehood_scan::file(&folder.join(path), language, scan);
    })
}

/// For a command in a sandbox that lasts. The scanner reads a script from the host, in the folder where the
/// command would look for it. `None` if the policy has no scan.
pub fn of_exec(policy: &Policy, exec: &Exec) -> Option<Scan> {
    (policy.scan != ScanMode::Off).then_some(())?;
    let (mut policy, mut words) = (policy.clone(), exec.words.iter().cloned());
    if let Some(folder) = &exec.directory {
        policy.workspace = Some(policy.workspace.unwrap_or_default().join(folder));
    }
    let program = Program::Command(words.next().unwrap_or_default());
    Some(of(&Job {
        policy,
        program,
        arguments: words.collect(),
    }))
}

/// For a job whose files are not on the host.
pub fn of_delivered<'a>(job: &Job, file: impl Fn(&str) -> Option<&'a [u8]>) -> Scan {
    of_command(job, |path, language, scan| {
        let name = path.to_string_lossy();
        match file(name.trim_start_matches("./")) {
            Some(bytes) => fumehood_scan::contents(path, bytes, language, scan),
            None => scan.skip(&name, "it is not among the request's files"),
        }
    })
}

fn of_command(job: &Job, scan_file: impl Fn(&Path, Option<Language>, &mut Scan)) -> Scan {
    let mut scan = Scan::default();
    let program = match &job.program {
        Program::Script(path) => {
            fumehood_scan::file(path.as_ref(), None, &mut scan);
            return scan;
        }
        Program::Command(program) => program,
    };
    let is_source = |path: &Path| Language::by_extension(path).is_some();
    if let Some(language) = Language::run_by(&program.to_string_lossy()) {
        // An interpreter's own options end at its script or module. What follows is that one's.
        let mut words = job
            .arguments
            .iter()
            .map(|word| (word, word.to_string_lossy()));
        let is_option =
            |text: &str| text.starts_with('-') && text != "-" && !text.starts_with("-m");
        let mut is_a_setting = false;
        let is_code = |(_, text): &(_, Cow<'_, str>)| {
            if std::mem::take(&mut is_a_setting) {
                return false;
            }
            is_a_setting = language.takes_setting_after(text);
            language.takes_code_after(text) || !is_option(text)
        };
        match words.find(is_code) {
            Some((_, flag)) if language.takes_code_after(&flag) => {
                let code = words.next().map(|(_, code)| code).unwrap_or_default();
                fumehood_scan::text(INLINE, &code, language, &mut scan);
                return scan;
            }
            Some((script, _)) if is_source(script.as_ref()) => {
                scan_file(script.as_ref(), Some(language), &mut scan);
                return scan;
            }
            _ => {}
        }
    }
    match [program]
        .into_iter()
        .chain(&job.arguments)
        .find(|word| is_source(word.as_ref()))
    {
        Some(named) => {
            scan_file(named.as_ref(), None, &mut scan);
            if named != program {
                scan.skip(
                    INLINE,
                    "the source file that it names may not be all that it runs",
                );
            }
        }
        None => scan.skip(INLINE, "it names no Python, JavaScript or shell"),
    }
    scan
}
