//! What sandboxes that last, and their private copies, cost.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::clean_room::bubblewrap;
use crate::race::{command, race, race_after, succeed};
use crate::workspace::{fill, project};

const COMMIT: &str =
    "git add src && git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm first";

/// A project, and a store on the same disk. Its sandboxes are removed with it.
struct Place<'a> {
    fumehood: &'a Path,
    project: tempfile::TempDir,
    state: tempfile::TempDir,
}

impl<'a> Place<'a> {
    fn new(fumehood: &'a Path) -> io::Result<Self> {
        Ok(Self {
            fumehood,
            project: project()?,
            state: tempfile::tempdir_in("/var/tmp")?,
        })
    }

    fn here(&self, mut command: Command) -> Command {
        command
            .current_dir(&self.project)
            .env("XDG_STATE_HOME", self.state.path())
            .env("FUMEHOOD", self.fumehood);
        command
    }

    fn fumehood(&self, words: &[&str]) -> Command {
        self.here(command(self.fumehood, words))
    }

    fn shell(&self, line: &str) -> Command {
        self.here(command("sh", &["-ec", line]))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let _ =
            succeed(&mut self.shell("cd $XDG_STATE_HOME/fumehood/sandboxes; $FUMEHOOD rm -f *"));
    }
}

/// With the built-in profile and a key, but `true` for a program. Nothing is dialled.
pub fn agent(fumehood: &Path) -> io::Result<()> {
    let (place, home) = (Place::new(fumehood)?, tempfile::tempdir_in("/var/tmp")?);
    let program = home.path().join("bin/claude");
    fill(&place.project.path().join("src"), 500)?;
    let install = format!(
        "git init -q; {COMMIT}; install -D /bin/true {}",
        program.display()
    );
    succeed(&mut place.shell(&install))?;
    let agent = |words: &[&str]| {
        let mut command = place.fumehood(&[&["agent", "claude"], words].concat());
        command
            .env("HOME", home.path())
            .env("ANTHROPIC_API_KEY", "decoy-key")
            .env_remove("ANTHROPIC_BASE_URL");
        command.env(
            "PATH",
            format!("{}/bin:/usr/bin:/bin", home.path().display()),
        );
        command.stderr(std::process::Stdio::null());
        command
    };
    let entrants = vec![
        ("bubblewrap", bubblewrap(&["true"])),
        ("the program alone", command(&program, &[])),
        ("fumehood agent", agent(&[])),
        (
            "fumehood agent, landlock",
            agent(&["--name", "other", "--backend", "landlock"]),
        ),
    ];
    race(
        "An agent's stopped sandbox resumed, reported on and stopped",
        100,
        entrants,
    )
}

pub fn commands(fumehood: &Path) -> io::Result<()> {
    let place = Place::new(fumehood)?;
    succeed(&mut place.shell("$FUMEHOOD create box; $FUMEHOOD create other --backend landlock"))?;
    let entrants = vec![
        ("bubblewrap", bubblewrap(&["true"])),
        (
            "fumehood exec",
            place.fumehood(&["exec", "box", "--", "true"]),
        ),
        (
            "fumehood exec, landlock",
            place.fumehood(&["exec", "other", "--", "true"]),
        ),
    ];
    race("true in a stored sandbox", 300, entrants)?;

    let tools = PathBuf::from(
        std::env::var_os("PYTHON_BIN").ok_or_else(|| io::Error::other("use scripts/bench"))?,
    );
    let gather = r#"python3 -m venv --without-pip venv; site=$(echo venv/lib/*/site-packages)
        cd "$0"/../lib/*/site-packages; cp -a pandas numpy numpy.libs dateutil "$OLDPWD/$site""#;
    succeed(place.shell(gather).arg(tools))?;
    succeed(&mut place.shell("$FUMEHOOD create first --read ."))?;
    // Each round has a sandbox that has just been written to, so that there is something to freeze.
    let prepare = r#"$FUMEHOOD rm -f fork 2>/dev/null || :; rm -rf copy
        $FUMEHOOD exec first -c "rm -rf ~/venv; cp -r venv ~"; $FUMEHOOD stop first; sync -f ."#;
    let entrants = vec![
        ("cp -a", place.here(command("cp", &["-a", "venv", "copy"]))),
        (
            "fumehood create --from",
            place.fumehood(&["create", "fork", "--from", "first"]),
        ),
    ];
    race_after(
        "Forking a stopped sandbox that holds a virtualenv with pandas",
        5,
        || succeed(&mut place.shell(prepare)),
        entrants,
    )
}

fn start_and_diff(fumehood: &Path, scale: usize) -> io::Result<Place<'_>> {
    let place = Place::new(fumehood)?;
    fill(&place.project.path().join("src"), 5_000 * scale)?;
    fill(&place.project.path().join("node_modules"), 50_000 * scale)?;
    succeed(&mut place.shell(&format!(
        "echo node_modules >.gitignore; {COMMIT}; sync -f ."
    )))?;
    let entrants = vec![
        (
            "fumehood --workspace",
            place.fumehood(&["run", "--workspace", ".", "--", "true"]),
        ),
        (
            "fumehood --review",
            place.fumehood(&["run", "--review", "--", "true"]),
        ),
    ];
    race(
        &format!("Start-up with {} files", 55_000 * scale),
        50,
        entrants,
    )?;

    // The same changes are made in both places, so that the two have the same to report.
    let change = "for n in $(seq 0 50 4999); do echo more >>src/group$((n / 1000))/part$((n / 50))/file$n.rs; done";
    let both = format!(
        "$FUMEHOOD create box --review; $FUMEHOOD exec box -c '{change}'; cp -a . $XDG_STATE_HOME/twin; cd $XDG_STATE_HOME/twin; {change}; sleep 1; git status; sync -f ."
    );
    succeed(&mut place.shell(&both))?;
    let mut status = command("git", &["status", "--short"]);
    status.current_dir(place.state.path().join("twin"));
    let entrants = vec![
        ("git status", status),
        (
            "fumehood diff --stat",
            place.fumehood(&["diff", "box", "--stat"]),
        ),
    ];
    race(
        &format!(
            "100 changes in {} files, an eleventh of them tracked",
            55_000 * scale
        ),
        50,
        entrants,
    )?;
    Ok(place)
}

pub fn review(fumehood: &Path) -> io::Result<()> {
    let place = start_and_diff(fumehood, 1)?;
    succeed(&mut place.shell("tar cf files.tar -C node_modules $(seq -f group%g 0 9)"))?;
    // Nothing is removed meanwhile, since ext4 searches past recently freed inodes.
    let unpack = "cd $(mktemp -d -p .) && tar xf ../files.tar --no-same-owner";
    succeed(&mut place.shell("$FUMEHOOD create unpacking --review"))?;
    let entrants = vec![
        ("no sandbox", place.shell(unpack)),
        (
            "fumehood --review",
            place.fumehood(&["exec", "unpacking", "-c", unpack]),
        ),
    ];
    race_after(
        "Unpacking 10,000 files",
        9,
        || succeed(&mut place.shell("sync -f .")),
        entrants,
    )
}

pub fn review_at_ten_times(fumehood: &Path) -> io::Result<()> {
    start_and_diff(fumehood, 10).map(drop)
}
