//! The auditor's loaders. The input is a project, in which a line `=== PATH` starts each file.
#![no_main]

use std::path::{Component, Path};

use fumehood_audit::{Audit, Format, Options};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let project = tempfile::tempdir().unwrap();
    for (name, contents) in text
        .split("=== ")
        .filter_map(|file| file.split_once('\n'))
        .take(8)
    {
        if Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            let path = project.path().join(name);
            let _ = std::fs::create_dir_all(path.parent().unwrap());
            let _ = std::fs::write(path, contents);
        }
    }
    let options = Options {
        pedantic: true,
        ..Options::default()
    };
    if let Ok(audit) = Audit::of(project.path(), &options) {
        let report = audit.report();
        for format in [
            Format::Text { colour: false },
            Format::Sarif,
            Format::Markdown,
        ] {
            assert!(!report.render(format).contains('\x1b'));
        }
        let _ = audit.diff();
    }
});
