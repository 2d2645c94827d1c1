//! The container's first program: the image's shell, running one line of its input at a time.
//!
//! It holds the command back until what the kernel shows inside has been judged. It also brings in
//! the script, the variables and the arguments, which so appear in no process list and no record of
//! the engine's. It uses only what is built into a shell, so it works under a profile with no `fork`.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{ChildStderr, ChildStdin, ChildStdout, Stdio};

use fumehood_jail::streams::{Input, Output, Stream, Streams, spawn_relay};
use fumehood_plan::refusal::Refusal;
use fumehood_policy::Time;
use fumehood_sys::files;

use super::engine::{self, Client, Container, PATIENCE};
use super::spec::{PROXY_VARIABLES, SHELL, SIGNAL_THE_GROUP, Spec};

const END_OF_ANSWER: &[u8] = b"fumehood: done\n";
const MAX_ANSWER_BYTES: usize = 4 << 20;

pub struct Gate {
    /// The `docker start` that carries the container's streams.
    client: Client,
    input: ChildStdin,
    answers: BufReader<ChildStdout>,
    complaints: ChildStderr,
}

/// One word on one line.
fn quoted(word: &[u8]) -> Vec<u8> {
    let mut line = vec![b'\''];
    for byte in word {
        match byte {
            b'\'' => line.extend(br"'\''"),
            b'\n' => line.extend(br#"'"$_nl"'"#),
            other => line.push(*other),
        }
    }
    line.push(b'\'');
    line
}

pub fn with_path(before: &str, path: &Path, after: &str) -> Vec<u8> {
    [
        before.as_bytes(),
        &quoted(path.as_os_str().as_bytes()),
        after.as_bytes(),
    ]
    .concat()
}

impl Gate {
    pub fn start(container: &Container, spec: &Spec) -> Result<Self, Refusal> {
        let start = || {
            let mut process = engine::docker(&["start", "--attach", "--interactive"])
                // Podman looks for its keys in any input, and not only a terminal's.
                .args(spec.flavor.is_podman().then_some("--detach-keys="))
                .arg(&container.name)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?;
            let missing = || io::Error::from(io::ErrorKind::BrokenPipe);
            io::Result::Ok(Self {
                input: process.stdin.take().ok_or_else(missing)?,
                answers: BufReader::new(process.stdout.take().ok_or_else(missing)?),
                complaints: process.stderr.take().ok_or_else(missing)?,
                client: Client::of(process)?,
            })
        };
        start().map_err(|error| Refusal::request(format!("cannot run `docker start`: {error}")))
    }

    /// Runs `lines`, and returns what they print.
    pub fn run(&mut self, spec: &Spec, lines: &[u8]) -> Result<String, Refusal> {
        let error = match self.exchange(lines) {
            Ok(answer) => return Ok(String::from_utf8_lossy(&answer).into_owned()),
            Err(error) => error,
        };
        let _ = self.client.process.kill();
        let complaint = self.take_complaints();
        let why = if complaint.is_empty() {
            error.to_string()
        } else {
            engine::one_line(&complaint)
        };
        let fix = match spec
            .profile
            .as_ref()
            .map(|profile| profile.obstacles_to_loading())
        {
            Some(calls) if !calls.is_empty() => {
                format!("allow {} in the seccomp profile", calls.join(", "))
            }
            Some(_) => format!("the seccomp profile must allow what the runtime and {SHELL} call"),
            None => format!(
                "the image needs a {SHELL} that any user can run, and the limits need room for it"
            ),
        };
        Err(Refusal::request(format!("the container did not get ready: {why}")).fix(fix))
    }

    fn take_complaints(&mut self) -> Vec<u8> {
        let mut complaints = Vec::new();
        if files::is_readable(&self.complaints) {
            complaints.resize(64 << 10, 0);
            let length = self.complaints.read(&mut complaints).unwrap_or(0);
            complaints.truncate(length);
        }
        complaints
    }

    fn exchange(&mut self, lines: &[u8]) -> io::Result<Vec<u8>> {
        // If this fails the client has ended, and reading finds that out.
        let _ = self
            .input
            .write_all(&[lines, b"\necho ", END_OF_ANSWER].concat());
        let mut answer = Vec::new();
        while !answer.ends_with(END_OF_ANSWER) {
            let [ready] =
                files::wait_readable([Some(self.answers.get_ref().as_fd())], Some(PATIENCE))?;
            if !ready || answer.len() > MAX_ANSWER_BYTES {
                return Err(io::Error::other(format!(
                    "its shell did not answer in {}",
                    Time(PATIENCE)
                )));
            }
            let more = self.answers.fill_buf()?;
            let length @ 1.. = more.len() else {
                return Err(io::Error::other("it ended"));
            };
            answer.extend(more);
            self.answers.consume(length);
        }
        answer.truncate(answer.len() - END_OF_ANSWER.len());
        Ok(answer)
    }

    /// Copies the script in, and sets the variables and the working folder.
    pub fn furnish(&mut self, spec: &Spec) -> Result<(), Refusal> {
        let mut lines =
            format!("unset {SIGNAL_THE_GROUP} {}", PROXY_VARIABLES.join(" ")).into_bytes();
        if let Some(script) = &spec.script {
            if spec.mounts.contains_key(&script.path) {
                let problem = format!(
                    "the script would be copied over the grant {}",
                    script.path.display()
                );
                return Err(
                    Refusal::request(problem).fix("name its interpreter and its path after --")
                );
            }
            lines.extend(with_path("\n_file=", &script.path, "; : >\"$_file\""));
            for chunk in script.contents.chunks(4096) {
                let escaped = chunk.iter().fold(String::new(), |mut text, &byte| {
                    let plain = byte.is_ascii_alphanumeric() || b" _.,=()".contains(&byte);
                    let _ = if plain {
                        text.write_char(byte.into())
                    } else {
                        write!(text, "\\{byte:03o}")
                    };
                    text
                });
                lines.extend(format!("\nprintf '{escaped}' >>\"$_file\" || exit").bytes());
            }
            if spec
                .words
                .first()
                .is_some_and(|word| word.as_bytes() == script.path.as_os_str().as_bytes())
            {
                lines.extend(b"\nchmod +x \"$_file\" || exit");
            }
        }
        lines.extend(with_path(
            "\ncd ",
            &spec.directory,
            " || exit; unset OLDPWD",
        ));
        for variable in &spec.environment {
            lines.extend([b"\nexport ", &quoted(variable.as_bytes())[..], b" || exit"].concat());
        }
        self.run(spec, &lines).map(drop)
    }

    /// The group that the command will lead, if the engine's init cannot be told to signal it.
    pub fn process_group(&mut self, spec: &Spec) -> Result<Option<u32>, Refusal> {
        if !(spec.flavor.is_podman() && spec.has_init) {
            return Ok(None);
        }
        Ok(self.run(spec, b"echo $$")?.trim().parse().ok())
    }

    /// Starts the command, on this process's streams.
    pub fn open(mut self, spec: &Spec, output: &mut Output) -> io::Result<(Client, Input)> {
        // A client's warnings, such as the one of Podman's `docker`, are not the command's output.
        self.take_complaints();
        let own = Streams::of_this_process()?;
        let (mut input, stream) = Input::prepare(own.input, spec.user, true)?;
        let source: Option<OwnedFd> = match stream {
            Stream::Descriptor(descriptor) => Some(descriptor.0),
            Stream::Terminal => Some(io::stdin().as_fd().try_clone_to_owned()?),
            Stream::Null => None,
        };
        input.start()?;
        output.add(self.answers.into_inner().into(), own.output.0, false);
        output.add(self.complaints.into(), own.error.0, true);
        output.start_all()?;
        let words = spec
            .words
            .iter()
            .flat_map(|word| [b" ".to_vec(), quoted(word.as_bytes())]);
        let line = [b"exec".to_vec(), words.flatten().collect(), b"\n".to_vec()].concat();
        spawn_relay(move || {
            self.input.write_all(&line)?;
            source
                .map_or(Ok(0), |source| {
                    io::copy(&mut File::from(source), &mut self.input)
                })
                .map(drop)
        })?;
        Ok((self.client, input))
    }
}
