//! Short jobs through `fumehood serve`, against a new process for each.
//!
//! Every entrant has Debian's Python. Its clock stops at its last answer, but what a server then
//! still has to do falls in the next entrant's time, so each turn starts after a pause.

use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::clean_room::bubblewrap;
use crate::heat::{Entrant, Heat};
use crate::processes::{descendants, mebibytes_of};
use crate::race::{command, succeed};

pub const SYSTEM_PATH: &str = "/usr/bin:/bin";
const LIST_TASKS: &str = r#"import json, human_eval.data as data
print(json.dumps([f"{it['prompt']}{it['canonical_solution']}\n{it['test']}\ncheck({it['entry_point']})" for it in data.read_problems().values()]))"#;
const PANDAS: &str = "import pandas
frame = pandas.DataFrame({'key': [n % 7 for n in range(1000)], 'value': range(1000)})
print(frame.groupby('key').value.mean().to_string())";

pub struct Server {
    process: Child,
    pub url: String,
    http: ureq::Agent,
    _store: tempfile::TempDir,
}

impl Server {
    pub fn start(fumehood: &Path, search_path: &str, options: &[&str]) -> io::Result<Self> {
        let store = tempfile::tempdir_in("/var/tmp")?;
        std::fs::set_permissions(&store, PermissionsExt::from_mode(0o755))?;
        let mut process = command(fumehood, &["serve", "--listen", "0"])
            .args(options)
            .env("PATH", search_path)
            .env("XDG_STATE_HOME", store.path())
            .stderr(Stdio::piped())
            .spawn()?;
        let said = process
            .stderr
            .take()
            .into_iter()
            .flat_map(|it| BufReader::new(it).lines());
        let url = said
            .map_while(Result::ok)
            .find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()));
        Ok(Self {
            process,
            url: url.ok_or_else(|| io::Error::other("the server did not start"))?,
            _store: store,
            http: ureq::Agent::config_builder()
                .proxy(None)
                .max_idle_connections_per_host(1024)
                .build()
                .into(),
        })
    }

    pub fn pid(&self) -> String {
        self.process.id().to_string()
    }

    pub fn post(&self, route: &str, request: &Value) -> io::Result<Value> {
        let sent = self
            .http
            .post(format!("{}{route}", self.url))
            .send(request.to_string());
        let text = sent.and_then(|mut response| {
            response
                .body_mut()
                .with_config()
                .limit(u64::MAX)
                .read_to_string()
        });
        Ok(serde_json::from_str(&text.map_err(io::Error::other)?)?)
    }

    pub fn run(&self, request: &Value, is_warm: bool) -> io::Result<Value> {
        let reply = self.post("/v1/run", request)?;
        let has_succeeded = reply.pointer("/receipt/outcome/code") == Some(&json!(0));
        if has_succeeded && reply.pointer("/receipt/warm").is_some() == is_warm {
            return Ok(reply);
        }
        Err(io::Error::other(text_of(&reply)))
    }

    fn python(&self, code: &str, is_warm: bool) -> io::Result<()> {
        self.run(&json!({ "language": "python", "code": code }), is_warm)
            .map(drop)
    }
}

fn text_of(reply: &Value) -> String {
    format!("the job did not go as it should: {reply}")
}

impl Drop for Server {
    fn drop(&mut self) {
        let pid = rustix::process::Pid::from_child(&self.process);
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::TERM);
        let _ = self.process.wait();
    }
}

pub fn python_tools() -> io::Result<PathBuf> {
    let folder = std::env::var_os("PYTHON_BIN").map(PathBuf::from);
    folder.ok_or_else(|| io::Error::other("use scripts/bench"))
}

pub fn jobs(fumehood: &Path) -> io::Result<()> {
    let tools = python_tools()?;
    let at_once = std::thread::available_parallelism()?.get();
    human_eval(fumehood, &tools, at_once)?;
    pandas(fumehood, &tools, at_once)
}

fn human_eval(fumehood: &Path, tools: &Path, at_once: usize) -> io::Result<()> {
    let listed = Command::new(tools.join("python3"))
        .args(["-c", LIST_TASKS])
        .output()?;
    let programs: Vec<String> = serde_json::from_slice(&listed.stdout)?;
    let folder = tempfile::tempdir()?;
    let shown = folder.path().to_string_lossy();
    let file = |number| format!("{shown}/{number}.py");
    for (number, program) in programs.iter().enumerate() {
        std::fs::write(file(number), program)?;
    }
    let start = |options| Server::start(fumehood, SYSTEM_PATH, options);
    let [warm, cold, landlock] = [
        start(&[])?,
        start(&["--cold"])?,
        start(&["--backend", "landlock"])?,
    ];
    let program = |number| programs.get(number).map_or("", String::as_str);
    let heat = Heat {
        title: "HumanEval",
        rounds: 7,
        jobs: programs.len(),
        at_once,
        pause: Duration::from_millis(200),
    };
    heat.run(&[
        ("python3", &|number| {
            succeed(&mut command("/usr/bin/python3", &[&file(number)]))
        }),
        ("bubblewrap", &|number| {
            succeed(&mut bubblewrap(&[
                "--ro-bind",
                &shown,
                &shown,
                "/usr/bin/python3",
                &file(number),
            ]))
        }),
        ("serve", &|number| warm.python(program(number), true)),
        ("serve --cold", &|number| {
            cold.python(program(number), false)
        }),
        ("serve --backend landlock", &|number| {
            landlock.python(program(number), true)
        }),
    ])?;
    memory(&warm, "pass")
}

fn pandas(fumehood: &Path, tools: &Path, at_once: usize) -> io::Result<()> {
    let server = Server::start(
        fumehood,
        &format!("{}:{SYSTEM_PATH}", tools.display()),
        &["--preload", "pandas"],
    )?;
    let heat = Heat {
        title: "A small pandas job, 20 times",
        rounds: 7,
        jobs: 20,
        at_once,
        pause: Duration::from_millis(200),
    };
    heat.run(&[
        ("python3", &|_| {
            succeed(&mut command(tools.join("python3"), &["-c", PANDAS]))
        }),
        ("serve --preload pandas", &|_| server.python(PANDAS, true)),
    ])?;
    memory(&server, PANDAS)
}

pub fn latency(fumehood: &Path) -> io::Result<()> {
    let server = Server::start(fumehood, SYSTEM_PATH, &["--cold"])?;
    let entrants: [Entrant<'_>; 2] = [
        ("bubblewrap", &|_| succeed(&mut bubblewrap(&["true"]))),
        ("serve", &|_| {
            server.run(&json!({ "command": ["true"] }), false).map(drop)
        }),
    ];
    let pause = Duration::from_millis(20);
    Heat {
        title: "true, on an idle server",
        rounds: 300,
        jobs: 1,
        at_once: 1,
        pause,
    }
    .run(&entrants)?;
    Heat {
        title: "true, 200 times with no rest",
        rounds: 5,
        jobs: 200,
        at_once: 1,
        pause,
    }
    .run(&entrants)
}

fn memory(server: &Server, code: &str) -> io::Result<()> {
    let is_python = |pid: &String| {
        std::fs::read_to_string(format!("/proc/{pid}/comm"))
            .is_ok_and(|it| it.starts_with("python"))
    };
    // Its forks are further down.
    let template = descendants(&server.pid()).into_iter().find(is_python);
    let idle = mebibytes_of(&template.unwrap_or_default(), "Rss:")?;
    let report =
        "print(open('/proc/self/smaps_rollup').read().split('Private_Dirty:')[1].split()[0])";
    let reply = server.run(
        &json!({ "language": "python", "code": format!("{code}\n{report}") }),
        true,
    )?;
    let own = reply
        .get("stdout")
        .and_then(|it| it.as_str()?.lines().last()?.parse::<f64>().ok());
    let own = own.ok_or_else(|| io::Error::other(text_of(&reply)))? / 1024.0;
    println!(
        "  the idle template has {idle:.1} MiB resident; a running job has {own:.1} MiB of its own"
    );
    Ok(())
}
