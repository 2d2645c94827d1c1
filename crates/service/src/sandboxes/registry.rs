//! All of one server's sandboxes: whose each is, and when it goes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use fumehood_plan::Ceilings;
use fumehood_policy::{Control, LimitChanges, Policy, Rootfs, ScanMode, Time};
use fumehood_runtime::stored::{self, Store, Stored};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::child::{check_no_secret, check_variables};
use super::fault::{Fault, Kind, Result};
pub use super::lease::Holder;
use super::lease::{self, Expiry, Id, Lease};
use super::owner::Owner;
use super::processes::Accounts;
use super::sandbox::{InUse, Sandbox};
use super::supervisor::{Host, Supervisor};
use crate::Log;
use crate::budget::Budget;
use crate::engine::{Engine, lower};
use crate::task::Client;

/// Output and listings that are held for their replies.
const MAX_HELD_BYTES: usize = 1 << 30;
/// Output that is kept for later has a budget apart, since it stays, and would leave requests no room.
const MAX_KEPT_BYTES: usize = 512 << 20;
const MAX_LABEL_BYTES: usize = 64 << 10;
const MAX_ENV_BYTES: usize = 256 << 10;
/// A new sandbox needs this much of the disk to be free, or its limit if that is less.
const ROOM_ON_THE_DISK: u64 = 1 << 30;
const TICK: Duration = Duration::from_millis(250);
/// After this long, one that has no lease was never finished.
const MAKING_PATIENCE: Duration = Duration::from_secs(600);

pub struct SandboxSettings {
    /// How many there may be.
    pub most: usize,
    /// The longest that one is kept with no request. `None` is for ever.
    pub idle_timeout: Option<Duration>,
    /// Those that a client may ask for, by name. Each is in the cache.
    pub images: BTreeMap<String, Rootfs>,
}

/// What a client wants of a new sandbox. A fork has its parent's, with these on top.
#[derive(Default)]
pub struct Wish {
    pub from: Option<InUse>,
    pub image: Option<String>,
    pub env: BTreeMap<String, String>,
    pub limits: LimitChanges,
    pub expiry: Option<Expiry>,
    pub home: Option<PathBuf>,
    pub is_offline: bool,
    pub labels: BTreeMap<String, String>,
}

pub struct Registry {
    pub engine: Arc<Engine>,
    pub settings: SandboxSettings,
    /// What the ids that it makes start with.
    pub place: String,
    pub places: Arc<Budget>,
    bytes: Arc<Budget>,
    kept_output: Arc<Budget>,
    holder: Holder,
    host: Arc<Host>,
    all: Mutex<HashMap<Id, Arc<Sandbox>>>,
    /// Bounds how many are being made at once.
    making: Arc<Semaphore>,
    /// The same for forks, by client, since one can take seconds.
    forking: Mutex<HashMap<String, Arc<Semaphore>>>,
    /// Held for reading while one is made or removed. It is true once the server has finished.
    is_finished: RwLock<bool>,
    log: Log,
}

fn size_of(map: &BTreeMap<String, String>) -> usize {
    map.iter()
        .map(|(name, value)| name.len() + value.len() + 64)
        .sum()
}

/// Its files are made for one backend and one image.
fn check_unchanged(stored: &Stored, policy: Policy) -> Result<Policy> {
    let before = stored.record.policy()?;
    let image = |it: &Policy| it.rootfs.as_ref().map(|it| it.reference.clone());
    let changed = match () {
        () if before.backend != policy.backend => "backend",
        () if image(&before) != image(&policy) => "image",
        () => return Ok(policy),
    };
    Err(Kind::Invalid.because(format!(
        "the sandbox was made with another {changed} than the server now has: delete it"
    )))
}

impl Registry {
    /// Takes over the sandboxes that a server of its kind has left, and that are of these owners if any are given.
    pub fn start(
        engine: Arc<Engine>,
        settings: SandboxSettings,
        (holder, owners): (Holder, Option<&BTreeSet<String>>),
        log: Log,
    ) -> Result<Arc<Self>> {
        let program = |language| engine.program_of(language);
        let host = Host {
            parent_cgroup: engine.sandboxes.parent_cgroup.clone(),
            python: program("python").unwrap_or("python3").into(),
            node: program("javascript").unwrap_or("node").into(),
            fumehood: std::env::current_exe()?.to_string_lossy().into(),
        };
        let registry = Self {
            place: Id::new_place()?,
            places: Budget::new(settings.most),
            bytes: Budget::new(MAX_HELD_BYTES),
            kept_output: Budget::new(MAX_KEPT_BYTES),
            holder,
            host: host.into(),
            all: Mutex::default(),
            making: Semaphore::new(engine.jobs.max(2)).into(),
            forking: Mutex::default(),
            is_finished: false.into(),
            engine,
            settings,
            log,
        };
        if let Err(error) = registry.take_over(owners) {
            log(&format!("no earlier sandbox is taken over: {error}"));
        }
        Ok(registry.into())
    }

    fn take_over(&self, owners: Option<&BTreeSet<String>>) -> stored::Result<()> {
        let Some(store) = Store::open()? else {
            return Ok(());
        };
        for name in store.names()?.iter().filter(|it| lease::is_served(it)) {
            let taken = Stored::in_store(&store, name)
                .map_err(Fault::from)
                .and_then(|it| self.adopt(it, owners));
            if let Err(fault) =
                taken.or_else(|it| (it.kind == Kind::NoSuchSandbox).then_some(()).ok_or(it))
            {
                (self.log)(&format!("{name} is left as it is: {fault}"));
            }
        }
        Ok(())
    }

    fn adopt(&self, stored: Stored, owners: Option<&BTreeSet<String>>) -> Result<()> {
        let is_old = stored
            .record
            .created
            .elapsed()
            .is_ok_and(|age| age > MAKING_PATIENCE);
        let lease = Lease::read(&stored)?;
        let is_wanted = lease.as_ref().map_or(is_old, |it| {
            [self.holder, Holder::Private].contains(&it.holder)
        });
        let owner = lease
            .as_ref()
            .filter(|it| it.holder == Holder::Server)
            .map(|it| &it.owner);
        let is_foreign = owner
            .zip(owners)
            .is_some_and(|(it, all)| !all.iter().any(|key| it.has(key)));
        let Some(lock) = is_wanted.then(|| lease::hold(&stored).ok()).flatten() else {
            return Ok(());
        };
        if is_foreign {
            return Err(Kind::Invalid.because("none of this server's tokens made it: give its token as a first_token, and restart"));
        }
        let Some(mut lease) = lease.filter(|it| it.holder != Holder::Private) else {
            return Ok(stored::remove(&stored, true, &mut Vec::new())?);
        };
        if let Some(owner) = lease.owner.renewed()? {
            lease.owner = owner;
            // A full disk must not keep its owner from deleting it.
            if let Err(error) = lease.save(&stored) {
                (self.log)(&format!("{} keeps its older lease: {error}", stored.name));
            }
        }
        if let Some(most) = self.settings.idle_timeout {
            lease.expiry = match lease.expiry {
                Expiry::Idle(time) => Expiry::Idle(time.min(most)),
                Expiry::At(end) => Expiry::At(end.min(SystemTime::now() + most)),
            };
        }
        let place = self.places.overdraw(&lease.client, 1);
        let policy = self
            .policy_for(&lease)
            .and_then(|it| check_unchanged(&stored, it));
        let supervisor = Supervisor::of(stored, policy, lease.home.clone(), self.host.clone());
        let accounts = self.accounts(&lease.client);
        let sandbox = Sandbox::new(lease, supervisor, accounts, (place, lock), true);
        self.all().insert(sandbox.lease.id.clone(), sandbox);
        Ok(())
    }

    fn all(&self) -> MutexGuard<'_, HashMap<Id, Arc<Sandbox>>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each must be told of the clients' shares.
    pub fn budgets(&self) -> [&Arc<Budget>; 3] {
        [&self.places, &self.bytes, &self.kept_output]
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.in_use() + self.kept_output.in_use()
    }

    fn accounts(&self, client: &str) -> Accounts {
        Accounts {
            requests: self.bytes.account(client),
            kept_output: self.kept_output.account(client),
        }
    }

    fn full(&self) -> Fault {
        let most = self.settings.most;
        Kind::Full.because(format!(
            "the server has no room for another sandbox: delete one, or raise --max-sandboxes from {most}"
        ))
    }

    /// Whether its policy allows any.
    pub fn is_open(&self) -> bool {
        self.engine.sandboxes.policy.scan == ScanMode::Off
    }

    /// The server's own, lowered to the lease's limits.
    fn policy_for(&self, lease: &Lease) -> Result<Policy> {
        let mut policy = self.engine.sandboxes.policy.clone();
        if !self.is_open() {
            let why =
                "this server scans each job's code, which it cannot do in a sandbox that lasts";
            return Err(Kind::Invalid.because(why));
        }
        policy.limits = lower(policy.limits, lease.limits, true)?;
        policy.read.push(self.host.fumehood.clone().into());
        if lease.is_offline {
            policy.network.close();
            policy.waive.remove(&Control::Network);
        }
        if let Some(name) = &lease.image {
            let unlisted = || {
                let names = Vec::from_iter(self.settings.images.keys().cloned());
                let hint = match names.is_empty() {
                    true => "it lists none with --sandbox-image".into(),
                    false => format!("use {}", names.join(", ")),
                };
                Kind::Invalid.because(format!(
                    "the server has no image {:?}: {hint}",
                    format!("{name:.100}")
                ))
            };
            policy.rootfs = Some(self.settings.images.get(name).ok_or_else(unlisted)?.clone());
        }
        Ok(policy)
    }

    fn checked(&self, expiry: Expiry) -> Result<Expiry> {
        let asked = match expiry {
            Expiry::Idle(time) => time,
            Expiry::At(end) => end.duration_since(SystemTime::now()).unwrap_or_default(),
        };
        match self.settings.idle_timeout {
            Some(most) if asked > most => Err(Kind::Invalid.because(format!(
                "this server keeps a sandbox for at most {} without a request",
                Time(most)
            ))),
            _ => Ok(expiry),
        }
    }

    fn lease_for(&self, client: &Client, wish: Wish) -> Result<Lease> {
        let parent = wish.from.as_ref().map(|it| &it.lease);
        if parent.is_some_and(|it| wish.image.is_some() && wish.image != it.image) {
            return Err(Kind::Invalid.because("a fork has its parent's image"));
        }
        let inherited = wish.from.as_ref().map(|it| it.limits());
        let mut ceiling = inherited.unwrap_or(self.engine.sandboxes.policy.limits);
        ceiling.tighten(client.limits, Ceilings::ram());
        let mut env = parent.map(|it| it.env.clone()).unwrap_or_default();
        env.extend(wish.env);
        check_variables(&env)?;
        if size_of(&env) > MAX_ENV_BYTES || size_of(&wish.labels) > MAX_LABEL_BYTES {
            return Err(Kind::Invalid
                .because("a sandbox has at most 256 KiB of variables, and 64 KiB of metadata"));
        }
        check_no_secret(&self.engine.sandboxes.policy, &env)?;
        let of_parent = wish.from.as_ref().map(|it| it.expiry());
        let longest = Expiry::Idle(self.settings.idle_timeout.unwrap_or(Duration::MAX));
        Ok(Lease {
            // A fork is where its parent is, even if another server named that place.
            id: Id::at(parent.map_or(&self.place, |it| it.id.place()))?,
            holder: self.holder,
            owner: Owner::of(&client.key)?,
            client: client.name.clone(),
            image: wish.image.or(parent.and_then(|it| it.image.clone())),
            env,
            limits: lower(ceiling, wish.limits, false)?.into(),
            expiry: self.checked(wish.expiry.or(of_parent).unwrap_or(longest))?,
            home: parent.map_or(wish.home, |it| it.home.clone()),
            is_offline: wish.is_offline || parent.is_some_and(|it| it.is_offline),
            labels: wish.labels,
        })
    }

    /// Whether another would fit now.
    pub fn check_room(&self) -> Result<()> {
        if self.places.is_spent() {
            return Err(self.full());
        }
        let needed = Ceilings::of(&self.engine.sandboxes.policy)
            .disk
            .unwrap_or(u64::MAX);
        let disk =
            rustix::fs::statvfs(Store::open_or_make()?.root()).map_err(std::io::Error::from)?;
        match disk.f_bavail.saturating_mul(disk.f_frsize) < needed.min(ROOM_ON_THE_DISK) {
            true => Err(Kind::Full.because("the server's disk has no room for another sandbox")),
            false => Ok(()),
        }
    }

    fn turns_to_fork(&self, client: &Client) -> Arc<Semaphore> {
        let mut all = self.forking.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Semaphore::new(self.engine.jobs.max(2)).into();
        all.entry(client.name.clone()).or_insert_with(new).clone()
    }

    /// Returns once its walls are confirmed, or for a fork once its files are copied.
    pub async fn create(self: &Arc<Self>, client: &Client, wish: Wish) -> Result<InUse> {
        let (parent, registry) = (wish.from.clone(), self.clone());
        let lease = self.lease_for(client, wish)?;
        let policy = self.policy_for(&lease)?;
        self.check_room()?;
        let place = self
            .places
            .take(&client.name, 1)
            .ok_or_else(|| self.full())?;
        let turns = match parent {
            Some(_) => self.turns_to_fork(client),
            None => self.making.clone(),
        };
        let turn = turns.acquire_owned().await;
        // It is listed even if the client has left meanwhile, and so expires like any other.
        let make = move || {
            let (_turn, name) = (turn, lease::new_name()?);
            let is_finished = registry
                .is_finished
                .read()
                .unwrap_or_else(PoisonError::into_inner);
            if *is_finished {
                return Err(Kind::Unavailable.because("the service is stopping"));
            }
            let supervisor = match parent {
                Some(parent) => parent.supervisor.fork(&name, policy),
                None => {
                    Supervisor::create(&name, policy, lease.home.clone(), registry.host.clone())
                }
            }?;
            let stored = &supervisor.stored;
            let held = lease::hold(stored).map_err(stored::Error::from);
            let lock = (held.and_then(|lock| lease.save(stored).map(|()| lock)))
                .inspect_err(|_| drop(supervisor.remove()))?;
            let accounts = registry.accounts(&lease.client);
            let sandbox = Sandbox::new(lease, supervisor, accounts, (place, lock), false);
            let in_use = InUse::of(sandbox.clone());
            registry.all().insert(sandbox.lease.id.clone(), sandbox);
            Ok(in_use)
        };
        spawn_blocking(make).await?
    }

    /// For a protocol in which the id is the credential.
    pub fn get_by_id(&self, id: &str, is_allowed: impl FnOnce(&Sandbox) -> bool) -> Result<InUse> {
        let all = self.all();
        let found = Id::parse(id).and_then(|id| all.get(&id));
        let found = found.filter(|it| !it.time_left().is_zero() && is_allowed(it));
        found
            .cloned()
            .map(InUse::of)
            .ok_or_else(Fault::no_such_sandbox)
    }

    /// For a credential that does not say which sandbox it is for.
    pub fn find(&self, is_allowed: impl Fn(&Sandbox) -> bool) -> Option<InUse> {
        let mut all = Vec::from_iter(self.all().values().cloned()).into_iter();
        all.find(|it| !it.time_left().is_zero() && is_allowed(it))
            .map(InUse::of)
    }

    pub fn has(&self, id: &str) -> bool {
        Id::parse(id).is_some_and(|id| self.all().contains_key(&id))
    }

    pub fn get(&self, client: &Client, id: &str) -> Result<InUse> {
        self.get_by_id(id, |it| it.lease.owner.has(&client.key))
    }

    /// The oldest first. To be listed is no use of a sandbox.
    pub fn list(&self, client: &Client) -> Vec<Arc<Sandbox>> {
        let is_listed =
            |it: &&Arc<Sandbox>| it.lease.owner.has(&client.key) && !it.time_left().is_zero();
        let mut own = Vec::from_iter(self.all().values().filter(is_listed).cloned());
        own.sort_by_key(|it| it.created());
        own
    }

    /// What the ids of its sandboxes start with.
    pub fn all_places(&self) -> BTreeSet<String> {
        let inherited = Vec::from_iter(self.all().keys().map(|id| id.place().to_owned()));
        inherited.into_iter().chain([self.place.clone()]).collect()
    }

    pub async fn set_expiry(&self, sandbox: &InUse, expiry: Expiry) -> Result<()> {
        let (expiry, sandbox) = (self.checked(expiry)?, sandbox.clone());
        spawn_blocking(move || sandbox.set_expiry(expiry)).await?
    }

    /// Returns once its processes and its files are gone.
    pub async fn remove(self: &Arc<Self>, id: &Id) -> Result<()> {
        let (registry, id) = (self.clone(), id.clone());
        let remove = move || {
            let _unfinished = registry.is_finished.read();
            let sandbox = registry.all().remove(&id);
            sandbox.ok_or_else(Fault::no_such_sandbox)?.remove()
        };
        spawn_blocking(remove).await?
    }

    /// Removes each sandbox when its time is up.
    pub async fn expire(self: Arc<Self>) -> Infallible {
        loop {
            tokio::time::sleep(TICK).await;
            let is_due = |it: &&Arc<Sandbox>| it.time_left().is_zero();
            let due = Vec::from_iter(self.all().values().filter(is_due).cloned());
            for sandbox in due {
                match self.remove(&sandbox.lease.id).await {
                    Err(fault) if fault.kind != Kind::NoSuchSandbox => {
                        (self.log)(&format!(
                            "{} has expired, but is left: {fault}",
                            sandbox.supervisor.stored.name
                        ));
                    }
                    _ => {}
                }
            }
        }
    }

    /// Leaves no process. The files stay for the next server, unless this one is private.
    pub fn finish(&self) {
        *self
            .is_finished
            .write()
            .unwrap_or_else(PoisonError::into_inner) = true;
        let all = std::mem::take(&mut *self.all());
        all.values().for_each(|it| it.supervisor.close());
        for sandbox in all.values() {
            let _ = match self.holder {
                Holder::Private => sandbox.remove(),
                _ => sandbox.supervisor.stop(),
            };
        }
    }
}
