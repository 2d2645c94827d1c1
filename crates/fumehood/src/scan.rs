//! Finds the code that a job is about to run, and scans it.

use std::path::Path;

use fumehood_jail::{Job, Program};
use fumehood_policy::Scan;
use fumehood_scan::Language;

const INLINE: &str = "the command line";

pub fn of(job: &Job) -> Scan {
    let mut scan = Scan::default();
    let program = match &job.program {
        Program::Script(path) => {
            fumehood_scan::file(path.as_ref(), &mut scan);
            return scan;
        }
        Program::Command(program) => program,
    };
    let language = Language::run_by(&program.to_string_lossy());
    let inline = language.and_then(|language| {
        let mut from_flag = job
            .arguments
            .iter()
            .skip_while(|word| !language.takes_code_after(&word.to_string_lossy()));
        Some((language, from_flag.nth(1)?))
    });
    let folder = job.policy.workspace.as_deref().unwrap_or(Path::new(""));
    let mut named = [program]
        .into_iter()
        .chain(&job.arguments)
        .map(|word| folder.join(word));
    if let Some((language, code)) = inline {
        fumehood_scan::text(INLINE, &code.to_string_lossy(), language, &mut scan);
    } else if let Some(file) = named.find(|path| Language::by_extension(path).is_some()) {
        fumehood_scan::file(&file, &mut scan);
    } else {
        scan.skip(INLINE, "it names no Python, JavaScript or shell");
    }
    scan
}
