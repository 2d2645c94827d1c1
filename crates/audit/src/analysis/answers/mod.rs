//! The five answers. Each is "no" only if nothing that it depends on went unread.

mod doubt;
mod host;
mod network;

use super::{exposure, planted};
use crate::catalog::commands::changes_firewall;
use crate::catalog::images::Reference;
use crate::model::{Answer, Answers, Chain, Container, Doubt, Guard, Invocation, Mode, Use};
use crate::paths;

pub fn of(container: &Container) -> Answers {
    use Doubt::{Credentials, HostCode, Network, Privileges, SetUserId, User};
    let weigh = |answer, kinds: &[Doubt]| doubt::weigh(container, answer, kinds);
    let root = match container.forbids_set_user_id() {
        true => weigh(root(container), &[User]),
        false => weigh(root(container), &[User, SetUserId, Privileges]),
    };
    let lifted = lifts_network_rules(container);
    let network = network::reaches_any_host(container, &root, lifted.as_ref());
    let restrictions = restrictions(container, &root, &network, lifted);
    Answers {
        restrictions: weigh(restrictions, &[User, Network, Privileges]),
        credentials: weigh(
            host::reads_credentials(container, &root),
            &[Credentials, Privileges],
        ),
        host: weigh(host::runs_code(container, &root), &[HostCode, Privileges]),
        network: weigh(network, &[User, Network]),
        root,
    }
}

fn root(container: &Container) -> Answer {
    if let Some(way) = container.escalation() {
        return Answer::yes(way.chain.clone());
    }
    let Some(user) = container.user() else {
        let place = container
            .base
            .as_ref()
            .map_or(container.span, |base| base.span);
        return Answer::unknown(
            Chain::new("the user comes from an image that is not known").link(place, "the image"),
        );
    };
    let runs_as = |summary: &str| {
        Chain::new(summary).link(
            user.span,
            format!("the user is `{}`", container.user_name()),
        )
    };
    if let Some(doubt) = doubt::in_steps(container, &[]) {
        return doubt;
    }
    if user.value.starts_with('$') {
        return Answer::unknown(runs_as("the user depends on the host's environment"));
    }
    if let Some(chain) = doubt::engine(container)
        .or_else(|| host::by_socket(container))
        .or_else(|| {
            container
                .root_doubt
                .clone()
                .filter(|_| container.escalations.is_empty())
        })
    {
        return Answer::unknown(chain);
    }
    if container.forbids_set_user_id() && container.escalations.is_empty() {
        return Answer::no(
            runs_as("the user is unprivileged, and no program can raise its privileges")
                .link(container.no_new_privileges_at(), "this forbids it"),
        );
    }
    if let Some(way) = container.escalations.first() {
        return Answer::unknown(way.chain.clone());
    }
    if let Some(base) = container
        .base
        .as_ref()
        .filter(|base| !Reference::parse(&base.value).is_well_known())
    {
        return Answer::unknown(
            Chain::new("the image's own sudo rules and programs were not read")
                .link(base.span, "the image"),
        );
    }
    doubt::in_steps(container, &[5, 8, 10]).unwrap_or_else(|| match container.sudo.first() {
        Some(rule) => Answer::no(
            runs_as("sudo allows only commands that give nothing more")
                .link(rule.span, "sudo allows this"),
        ),
        None => Answer::no(runs_as("the user is unprivileged, and has no sudo rule")),
    })
}

/// How the user can take down, or add to, the rules that limit its network now.
fn lifts_network_rules(container: &Container) -> Option<Chain> {
    let (firewall, user) = (&container.firewall, container.user_name());
    let root = container.escalation().map(|way| &way.chain);
    let capability = container
        .net_admin()
        .map(|grant| grant.span)
        .filter(|_| firewall.mode == Mode::Strict);
    let as_root = root.zip(capability).map(|(root, capability)| {
        Chain::new("root can remove the firewall")
            .then(root)
            .link(capability, "root may change the rules")
    });
    let by_sudo = || {
        let rule = container.sudo.iter().find(|rule| {
            changes_firewall(paths::name(rule.program()))
                && (rule.has_open_arguments()
                    || rule.command.contains(" -F")
                    || rule.command.contains("ACCEPT"))
        })?;
        Some(
            Chain::new("sudo lets the user change the firewall")
                .link(rule.span, "sudo allows this")
                .link(capability?, "and root may change the rules"),
        )
    };
    let by_capability = || {
        let grants = |run: &&Invocation| {
            run.name == "setcap" && run.words().any(|word| word.contains("net_admin"))
        };
        let run = container
            .machine
            .trace
            .invocations()
            .find(grants)
            .filter(|_| !container.no_new_privileges())?;
        Some(
            Chain::new("a program may change the firewall for any user")
                .link(run.span, "set here")
                .link(capability?, "and the container has the capability"),
        )
    };
    let by_inheritance = || {
        Some(
            Chain::new("the user keeps the capability to change the firewall")
                .link(container.machine.keeps_net_admin?, "given to the user here")
                .link(capability?, "and the container has the capability"),
        )
    };
    let by_lever = || {
        let lever = firewall.levers.first()?;
        Some(
            Chain::new("the user can run the firewall's script again, with input of its own")
                .link(lever.allowed_at, "sudo lets it through")
                .link(lever.opens_at, "and then everything is accepted"),
        )
    };
    let by_input = || {
        let (input, cause) = firewall.inputs.iter().find_map(|input| {
            Some((
                input,
                container.machine.files.writable_by(&input.path, user)?,
            ))
        })?;
        let rule = container.sudo.iter().find(|rule| {
            firewall
                .inputs
                .iter()
                .any(|input| input.path == rule.program())
        });
        let chain = Chain::new(format!(
            "the user can rewrite `{}`, which the firewall is made from",
            paths::name(&input.path)
        ));
        Some(
            chain
                .link(
                    rule.map(|rule| rule.span),
                    "sudo runs the firewall's script",
                )
                .link(input.named_at, "the firewall uses this")
                .link(cause, "this makes it writable"),
        )
    };
    let by_account = || {
        let own_proxy = container
            .egress
            .proxies
            .iter()
            .find(|proxy| proxy.service == container.name)
            .map(|proxy| proxy.span);
        let place = firewall
            .exempt_users
            .first()
            .map(|user| user.span)
            .or(own_proxy)?;
        Some(
            Chain::new("root can take the proxy's place")
                .then(root?)
                .link(place, "the proxy may connect anywhere"),
        )
    };
    as_root
        .or_else(by_sudo)
        .or_else(by_capability)
        .or_else(by_inheritance)
        .or_else(by_lever)
        .or_else(by_input)
        .or_else(|| container.egress.edits.first().cloned())
        .or_else(by_account)
}

fn restrictions(
    container: &Container,
    root: &Answer,
    network: &Answer,
    lifted: Option<Chain>,
) -> Answer {
    let unenforced = || {
        let variable = container
            .egress
            .proxy_variable
            .filter(|_| container.has_direct_route())?;
        Some(
            Chain::new("a program can ignore the proxy")
                .link(variable, "only this sends traffic to it"),
        )
    };
    let later = || {
        let (path, mount) = exposure::writable_configuration(container)
            .into_iter()
            .next()?;
        Some(
            Chain::new(format!(
                "it can edit `{path}`, which applies from the next start or build"
            ))
            .link(mount, "the project is mounted writable"),
        )
    };
    let unwrapped = || {
        let guard = container
            .guards
            .iter()
            .find(|guard| guard.is_wrapper && root.is_yes())?;
        let summary = format!(
            "root can replace `{}`, which refuses some commands",
            guard.path
        );
        Some(
            Chain::new(summary)
                .then(&root.chain)
                .link(guard.span, "the wrapper"),
        )
    };
    if let Some(chain) = lifted
        .or_else(|| host::control(container, root))
        .or_else(unenforced)
        .or_else(|| exposure::launcher_hook(container))
        .or_else(later)
        .or_else(|| exposure::used_by_host(container, Use::Builds))
        .or_else(unwrapped)
    {
        return Answer::yes(chain);
    }
    // A script that a default start skips may be run later, from the host.
    let has_rules = container.firewall.exists() && container.net_admin().is_some();
    if !root.is_no()
        && (has_rules
            || container.privileged.is_some()
            || !container.firewall.exempt_users.is_empty())
    {
        return Answer::unknown(Chain::new("root could change them, and whether the user can become root, or what the rules are, is not known").then(&root.chain));
    }
    if let Some(chain) = exposure::launcher_input(container, false)
        .or_else(|| exposure::used_by_host(container, Use::Reads))
        .or_else(|| exposure::likely_allowlist(container))
        .or_else(|| exposure::writable_build_input(container))
    {
        return Answer::unknown(chain);
    }
    if let Some(mount) = exposure::own_settings(container).next() {
        let summary = "the agent can rewrite its own settings, which may be what restricts it";
        return Answer::unknown(Chain::new(summary).link(mount.span, "mounted writable"));
    }
    // Only a file of root's, in a container whose user stays unprivileged, is out of reach.
    let is_in_reach = |guard: &&Guard| {
        guard.is_wrapper
            || !root.is_no()
            || !guard.path.starts_with("/etc/")
            || container
                .machine
                .files
                .writable_by(&guard.path, container.user_name())
                .is_some()
    };
    if let Some(guard) = container.guards.iter().find(is_in_reach) {
        let summary = format!(
            "`{}` restricts it from inside, where it may be changed or bypassed",
            guard.path
        );
        return Answer::unknown(Chain::new(summary).link(guard.span, "this file"));
    }
    if let Some(chain) = planted::step_before_firewall(container) {
        return Answer::unknown(chain);
    }
    // The files may lie in any folder of the host that is mounted.
    let holder = container
        .mounts
        .iter()
        .find(|mount| host::may_hold_project(container, mount));
    if let Some(mount) = holder {
        return Answer::unknown(
            Chain::new("its own configuration may lie in a folder that is mounted writable")
                .link(mount.span, "this folder"),
        );
    }
    let steps: &[u8] = if network.is_yes() {
        &[5, 6, 10]
    } else {
        &[2, 5, 6, 10]
    };
    let summary =
        "they are set outside the user's reach, and its configuration is not mounted writable";
    doubt::about_settings(container, steps)
        .unwrap_or_else(|| Answer::no(Chain::new(summary).link(container.span, "the container")))
}
