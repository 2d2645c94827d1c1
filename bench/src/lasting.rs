//! Commands in a sandbox that lasts, through the library.

use std::io;
use std::path::Path;
use std::time::Duration;

use fumehood::{Backend, Exec, Policy, Sandbox, Stdio};

use crate::heat::Heat;
use crate::processes::{descendants, mebibytes_of};
use crate::race::{command, succeed};

pub fn commands(_: &Path) -> io::Result<()> {
    let create = |backend| Sandbox::create(&Policy::clean().backend(backend));
    let namespaces = create(Backend::Namespaces)?;
    let run = |sandbox: &Sandbox| {
        let receipt = sandbox.status(Exec::new("true").stdin(Stdio::Null).stdout(Stdio::Null))?;
        (receipt.outcome.success().then_some(()))
            .ok_or_else(|| io::Error::other(format!("{receipt:?}")))
    };
    run(&namespaces)?;
    let private = |pid: &String| {
        Ok::<_, io::Error>(
            mebibytes_of(pid, "Private_Dirty:")? + mebibytes_of(pid, "Private_Clean:")?,
        )
    };
    // Init's own entries are closed to an ordinary user.
    let own = descendants(&std::process::id().to_string());
    if let Ok(mebibytes) = own.iter().map(private).sum::<io::Result<f64>>() {
        println!(
            "\nAn idle sandbox's {} processes have {mebibytes:.1} MiB of private memory",
            own.len()
        );
    }
    let landlock = create(Backend::Landlock)?;
    let heat = Heat {
        title: "true in a live Sandbox, 100 times",
        rounds: 15,
        jobs: 100,
        at_once: 1,
        pause: Duration::from_millis(20),
    };
    heat.run(&[
        ("std::process::Command", &|_| {
            succeed(&mut command("true", &[]))
        }),
        ("namespaces", &|_| run(&namespaces)),
        ("landlock", &|_| run(&landlock)),
    ])
}
