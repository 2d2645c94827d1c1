//! Has a policy's image in the cache before its sandbox is made.
//!
//! A pull runs in a process of its own, since init is a fork of its supervisor and must find no registry's
//! credentials in its memory.

use std::io;
use std::process::Stdio;

use fumehood_image::Request;
pub use fumehood_image::{Cache, Held, Listed};
use fumehood_plan::planted::Projects;
use fumehood_plan::refusal::Refusal;
use fumehood_policy::{Backend, Policy, Rootfs};
use fumehood_store::{Doing, Error, Result, Store};
use fumehood_sys::channel::{self, End};
use fumehood_sys::seccomp::{self, Probe};
use rustix::process::{Resource, Rlimit, Signal};

use crate::order::{self, Order, Pulled};

/// The client reads a manifest, a token or an error whole, however long the server makes it.
const MAX_MEMORY_BYTES: u64 = 256 << 20;

/// Is told the reference before a pull, which then draws its progress on standard error.
pub type OnPull<'a> = Option<&'a dyn Fn(&str)>;

/// Pulls it only if the cache lacks it. It is not removed while the result is kept.
pub fn provide(
    policy: &mut Policy,
    pinned: Option<&str>,
    on_pull: OnPull<'_>,
    warnings: &mut Vec<String>,
) -> Result<Option<Held>> {
    let path = policy
        .rootfs
        .as_ref()
        .filter(|it| it.image.is_none() && pinned.is_none() && Rootfs::is_path(&it.reference));
    if let Some((path, _)) = path.map(|it| Rootfs::split_path(&it.reference)) {
        let resolved = Projects::of(policy)
            .resolve(path.as_ref())
            .doing(format_args!("reach {path}"))?;
        resolved.map_err(|planted| planted.refusal(format_args!("read the image {path}")))?;
    }
    let has_container = policy.image.is_some() || policy.runtime.is_some();
    let Some(rootfs) = policy.rootfs.as_mut().filter(|it| it.image.is_none()) else {
        return Ok(None);
    };
    if has_container {
        return Err(
            Refusal::request("--rootfs is for the native backend, and --image for Docker")
                .fix("give one of them")
                .into(),
        );
    }
    if ![Backend::Auto, Backend::Namespaces].contains(&policy.backend) {
        return Err(fumehood_plan::image::needs_namespaces().into());
    }
    let mut request = Request {
        reference: rootfs.reference.clone(),
        pinned: pinned.map(Into::into),
    };
    let mut held = fumehood_image::find(&request)?;
    if held.is_none() {
        request.pinned = Some(pull(request.clone(), on_pull, warnings)?);
        held = fumehood_image::find(&request)?;
    }
    let held = held.ok_or_else(|| {
        Refusal::request(format!(
            "{} was removed as soon as it was pulled",
            rootfs.reference
        ))
    })?;
    rootfs.image = Some(held.image.clone());
    Ok(Some(held))
}

/// From now on, no image that a sandbox of `store` has is removed. Call it while `policy`'s is held.
pub(crate) fn keep_for(store: &Store, policy: &Policy) -> Result<()> {
    let cache = policy
        .rootfs
        .as_ref()
        .map(|_| Cache::open())
        .transpose()?
        .flatten();
    cache.map_or(Ok(()), |cache| cache.serve_store(store.root()))
}

/// Asks its source even if the cache has it. Returns its digest.
pub fn refresh(reference: &str, on_pull: OnPull<'_>, warnings: &mut Vec<String>) -> Result<String> {
    pull(
        Request {
            reference: reference.into(),
            pinned: None,
        },
        on_pull,
        warnings,
    )
}

fn pull(request: Request, on_pull: OnPull<'_>, warnings: &mut Vec<String>) -> Result<String> {
    if seccomp::probe(Probe::Unshare) == Some(rustix::io::Errno::PERM.raw_os_error()) {
        return Err(fumehood_plan::image::needs_namespaces().into());
    }
    let reference = request.reference.clone();
    on_pull.inspect(|tell| tell(&reference));
    let ask = || {
        let (answers, answer) = channel::pair()?;
        let screen = on_pull.map_or(Stdio::null(), |_| Stdio::inherit());
        // As in Docker, loopback is never reached through a proxy.
        let direct = ["NO_PROXY", "no_proxy"]
            .into_iter()
            .filter_map(|it| std::env::var(it).ok());
        let direct = Vec::from_iter(direct.chain(["localhost,127.0.0.0/8,::1".into()])).join(",");
        let mut puller = (order::command(Order::Pull { request, answer })?)
            .env("NO_PROXY", direct)
            .stdout(Stdio::null())
            .stderr(screen)
            .spawn()?;
        let answered = answers.receive();
        puller.wait().and(answered)
    };
    let died = || {
        Refusal::request(format!(
            "the pull of {reference} was ended, or an answer to it was far too large"
        ))
    };
    let Pulled {
        digest,
        warnings: said,
    } = ask().doing("start a pull")?.ok_or_else(died)?;
    warnings.extend(said);
    digest.map_err(Error::Refused)
}

/// The other side of [`pull`].
pub(crate) fn obey(request: &Request, answer: &End<Pulled, ()>) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let limit = rustix::process::getrlimit(Resource::Data);
    let current = Some(
        limit
            .current
            .map_or(MAX_MEMORY_BYTES, |it| it.min(MAX_MEMORY_BYTES)),
    );
    rustix::process::setrlimit(Resource::Data, Rlimit { current, ..limit })?;
    fumehood_sys::signal::ignore(Signal::PIPE);
    fumehood_sys::net::resolve_without_plugins();
    let mut warnings = Vec::new();
    let digest = fumehood_image::pull(
        request,
        |it| order::bare_command(Order::Unpack(it)),
        &mut warnings,
    );
    answer.send(&Pulled {
        digest: digest.map_err(|error| error.to_string()),
        warnings,
    })
}
