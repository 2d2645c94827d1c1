use super::finding::{Check, Findings, Rule};
use crate::catalog::images::Reference;
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "end-of-life-image",
    step: 8,
    title: "An image is past its end of life",
    why: "Its runtime or operating system gets no more security fixes.",
    when: "",
    fix: "Move to a supported release.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let month = this_month();
    for image in &container.images {
        if let Some(release) = Reference::parse(&image.value).ended_release(month) {
            findings.add(
                Severity::Low,
                image.span,
                format!("{release} is past its end of life"),
            );
        }
    }
    // NodeSource's repositories and set-up scripts are named after a release.
    let words = container
        .machine
        .trace
        .invocations()
        .flat_map(|run| run.arguments.iter().chain(&run.input));
    for word in words
        .chain(container.machine.files.written_chunks())
        .filter(|word| word.text.contains("nodesource.com/"))
    {
        let major = word
            .text
            .split(['_', '.'])
            .collect::<Vec<_>>()
            .windows(2)
            .find_map(|pair| {
                pair.first()
                    .filter(|_| pair.get(1).is_some_and(|next| next.starts_with('x')))
                    .copied()
            });
        if let Some(release) =
            major.and_then(|major| Reference::parse(&format!("node:{major}")).ended_release(month))
        {
            findings.add(
                Severity::Low,
                word.span,
                format!("{release} is past its end of life"),
            );
        }
    }
}

/// As `YYYYMM`. A month of average length is exact to within two days.
fn this_month() -> u32 {
    let months = std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |elapsed| elapsed.as_secs() / 2_629_746);
    u32::try_from((1970 + months / 12) * 100 + months % 12 + 1).unwrap_or(u32::MAX)
}
