//! Path patterns, one to a line, against the path on the first line.
#![no_main]

use std::path::Path;

use fumehood_policy::{Matcher, Pattern, Tier};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (project, mut lines) = (Path::new("/project"), text.lines());
    let path = project.join(lines.next().unwrap_or_default());
    let mut matcher = Matcher::new(text.len() % 2 == 0);
    for pattern in lines.filter_map(|line| line.parse::<Pattern>().ok()) {
        assert_eq!(pattern.to_string().parse().as_ref(), Ok(&pattern));
        matcher.add(
            Tier::Chosen,
            project,
            Some(&pattern),
            (!pattern.lifts).then_some(0),
        );
    }
    let position = matcher.at(&path);
    matcher.label(&position);
    matcher.label_beneath(&position);
    let _ = Pattern::text_for(&path, project).parse::<Pattern>();
});
