use super::finding::{Check, Findings, Rule};
use crate::analysis::exposure;
use crate::catalog::host_paths;
use crate::model::{Container, Destination, MountSource, Opening, Severity};

pub const RULE: Rule = Rule {
    id: "host-credentials",
    step: 6,
    title: "The host's credentials are mounted",
    why: "Anything in the container can read them; `:ro` does not prevent that. If the mount is \
          writable, it can also plant settings that the host will run.",
    when: "",
    fix: "Remove the mount, and give the container a token of its own with the least access that \
          works.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for read in container
        .copied_credentials
        .iter()
        .filter(|_| container.is_workplace())
    {
        findings
            .add(
                Severity::Medium.raised_if(container.has_open_egress()),
                read.span,
                format!("the launcher copies {} for the container", read.value),
            )
            .fix("Give the container a token of its own with the least access that works.")
            .uncertain_if(true);
    }
    for (path, mount) in &container.named_credentials {
        let what = host_paths::credentials(&path.value, true).map_or("secrets", |(what, _)| what);
        findings
            .add(
                Severity::Medium,
                path.span,
                format!(
                    "`{}` holds {what}, and the launcher may mount or copy it",
                    path.value
                ),
            )
            .also(*mount, "what this mounts was not traced")
            .uncertain_if(true);
    }
    for chain in exposure::neighbours_secrets(container, findings.project.group_of(container)) {
        findings
            .add_chain(
                Severity::Medium.raised_if(container.answers.network.is_yes()),
                &chain,
            )
            .fix("Keep the file outside the folders that the agent's container mounts.")
            .uncertain_if(true);
    }
    for mount in &container.mounts {
        let Some((path, (what, certain))) = mount.host_path().zip(exposure::credentials(mount))
        else {
            continue;
        };
        // A service may well be given its own secrets from the project's folder.
        if !certain
            && matches!(mount.source, MountSource::Project(_))
            && !mount.is_private
            && container.agent.is_none()
        {
            continue;
        }
        let is_hole = |opening: &Opening| matches!(opening.destination, Destination::Any);
        let way_out = match () {
            () if container.has_open_egress() => ", and outbound traffic is open",
            () if container.firewall.openings.iter().any(is_hole) && !container.is_isolated() => {
                ", and the firewall has a rule that is open to any address"
            }
            () => "",
        };
        let severity = Severity::Low
            .raised_if(certain)
            .raised_if(!way_out.is_empty() || certain && !mount.read_only);
        let message = format!(
            "`{path}` {} {what}{way_out}",
            if certain { "holds" } else { "may hold" },
        );
        findings
            .add(severity, mount.span, message)
            .via(&mount.via)
            .also(mount.key_named_at, "the key is named here")
            .also(container.agent, "an agent can read it")
            .uncertain_if(!certain);
    }
}
