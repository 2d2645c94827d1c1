//! What common programs do to files and print, as far as an audit depends on it.

use std::rc::Rc;

use super::expand::braces;
use super::interpreter::{Interpreter, Status};
use crate::catalog::commands::{lets_anyone_write, lets_group_write};
use crate::catalog::engines;
use crate::model::{
    Content, Event, HOST_CHOSEN, HOST_PROJECT, Opened, Origin, Phase, TEMPORARY, Value,
    is_host_name, is_root, option,
};
use crate::source::{File, Text, UNKNOWN};
use crate::syntax::words::is_listed;
use crate::{limits, paths};

const FILTERS: &str = "grep egrep sed awk jq yq cut tr sort uniq head tail aggregate";
const PROBES: &str = "grep egrep jq which type hash id getent pgrep ping nc diff cmp \
    mountpoint";

/// Whether each of `sed`'s scripts only removes carriage returns or a byte order mark.
fn mends_line_endings(arguments: &[Value]) -> bool {
    let removes_mark = |command: &str| {
        let mut rest = command.trim().trim_start_matches('1').chars();
        let (Some('s'), Some(separator)) = (rest.next(), rest.next()) else {
            return false;
        };
        let parts: Vec<_> = rest.as_str().splitn(4, separator).collect();
        let [pattern, "", "" | "g"] = parts.as_slice() else {
            return false;
        };
        let mark = pattern
            .trim_end_matches(['$', '*', '+', '\\'])
            .to_ascii_lowercase();
        mark == "\r" || is_listed(&mark, r"\r \\r \x0d \o015 \d013 ^\xef\xbb\xbf")
    };
    let gives_script = |option: &&str| match option.strip_prefix("--") {
        Some(long) => long.starts_with('e') || long.starts_with("fi"),
        None => option.starts_with('-') && option.contains(['e', 'f']),
    };
    let words = || arguments.iter().map(|word| word.text.as_str());
    let harmless = words().filter(|word| word.trim_end_matches(';').split(';').all(removes_mark));
    harmless.count() >= words().filter(gives_script).count().max(1)
}

impl Interpreter<'_> {
    pub fn absolute(&self, path: &Value) -> String {
        if path.is_operand() {
            return paths::join(HOST_CHOSEN, path.text.trim_start_matches([UNKNOWN, '/']));
        }
        paths::join(
            if path.text.starts_with(UNKNOWN) {
                "/"
            } else {
                &self.process.folder
            },
            &path.text,
        )
    }

    /// A path's file in the project, or else what was written to it.
    pub fn open(&mut self, path: &str) -> (Option<Rc<File>>, Option<Vec<Value>>) {
        let (file, chunks) = match self.machine.files.get(path, &self.loader.sources) {
            Some(Content::Project(path)) => (
                self.loader.sources.read(&path, limits::FILE_BYTES).ok(),
                None,
            ),
            Some(Content::Written(chunks)) => (None, Some(chunks)),
            None => (None, None),
        };
        let written: usize = chunks
            .iter()
            .flatten()
            .map(|chunk| 1 + chunk.weight())
            .sum();
        self.spend(8 + written + file.as_ref().map_or(0, |file| file.text.len() / 64));
        (file, chunks)
    }

    pub fn read(&mut self, name: &Value) -> Vec<Value> {
        let path = self.absolute(name);
        if path == "/etc/resolv.conf" {
            return vec![Value::from(Origin::Resolver, self.span)];
        }
        if self.phase.is_live() {
            self.use_stand_in(&path);
        }
        let (file, chunks) = self.open(&path);
        let content = file
            .as_ref()
            .map(|file| vec![Value::known(&file.text, file.span)])
            .or(chunks);
        let content = content
            .unwrap_or_else(|| vec![Value::from(Origin::Unreadable(name.shown()), self.span)]);
        self.emit(Event::Open(Opened {
            path,
            file,
            span: self.span,
            named_at: name.span,
            phase: self.phase,
            executed: false,
            followed: false,
            as_root: is_root(&self.process.user),
        }));
        content
    }

    pub fn write(&mut self, name: &Value, chunks: Vec<Value>, append: bool) {
        let path = self.absolute(name);
        if path.starts_with("/dev/") || name.text.parse::<u8>().is_ok() {
            return;
        }
        if !is_root(&self.process.user) && self.phase == Phase::Build {
            self.machine
                .files
                .grant(&path, Some(&self.process.user), false, self.span);
        }
        if !append {
            self.contest(&path);
            self.machine.files.put(&path, Content::Written(chunks));
        } else if let Some(earlier) = self.machine.files.written(&path) {
            earlier.extend(chunks);
        } else {
            let copied = self
                .open(&path)
                .0
                .map(|file| Value::known(&file.text, file.span));
            self.machine
                .files
                .extend(&path, copied.into_iter().chain(chunks).collect());
        }
    }

    /// Notes that a file which is about to be replaced may also stay as it is.
    fn contest(&mut self, path: &str) {
        if self.forks > 0 && self.holds(path) {
            self.machine.contested.insert(path.to_owned(), self.span);
        }
    }

    pub fn tool(&mut self, name: &str, arguments: &[Value]) -> Status {
        let span = self.span;
        let operands: Vec<_> = arguments
            .iter()
            .filter(|argument| !argument.text.starts_with('-'))
            .collect();
        let has = |letters: &[char]| {
            arguments
                .iter()
                .any(|flag| flag.text.starts_with('-') && flag.text.contains(letters))
        };
        // Mending line endings changes no rule, and edits to sudoers are judged one by one.
        if name == "sed" && has(&['i']) && !mends_line_endings(arguments) {
            // Options may hold the scripts, so any operand may be a file.
            for path in operands
                .iter()
                .map(|file| self.absolute(file))
                .collect::<Vec<_>>()
            {
                if !path.starts_with("/etc/sudoers") {
                    self.machine.contested.insert(path, span);
                }
            }
        }
        let mut output = vec![Value::unknown(span)];
        match (name, operands.as_slice()) {
            ("curl" | "wget", _) => output = self.download(name, arguments),
            ("cat" | "gunzip" | "base64", []) => output = self.input.to_vec(),
            ("cat", _) => {
                let files: Vec<_> = arguments
                    .iter()
                    .filter(|word| word.text == "-" || !word.text.starts_with('-'))
                    .flat_map(|pattern| self.glob(pattern))
                    .collect();
                let mut input = self.input.clone();
                let read = |file: &Value| match file.text.as_str() {
                    "-" => std::mem::take(&mut input).to_vec(),
                    _ => self.read(file),
                };
                output = files.iter().flat_map(read).collect()
            }
            ("run-parts", [.., folder]) => return self.run_parts(folder),
            ("tee", files) => {
                output = self.input.to_vec();
                files
                    .iter()
                    .for_each(|file| self.write(file, output.clone(), has(&['a'])));
            }
            ("getent", [table, _]) if table.text == "passwd" && self.phase.is_launch() => {
                output = vec![Value::known(
                    format!("user:x:1000:1000::{}:/bin/sh", self.home()),
                    span,
                )]
            }
            ("cut", _) if self.phase.is_launch() && !self.input.is_empty() => {
                output = vec![
                    self.cut(arguments)
                        .unwrap_or_else(|| Value::derived(self.input.iter(), span)),
                ]
            }
            // Whoever writes a folder chooses the names in it.
            ("ls" | "find", [folder, ..]) if self.phase.is_live() => {
                output = vec![Value::from(Origin::Unreadable(self.absolute(folder)), span)]
            }
            ("cygpath" | "wslpath", [path]) => output = vec![(*path).clone()],
            ("dig" | "nslookup" | "host" | "getent" | "drill", names) => {
                output = vec![Value::derived(
                    names
                        .iter()
                        .copied()
                        .filter(|name| !name.text.starts_with('@')),
                    span,
                )];
            }
            ("ip" | "route" | "ifconfig" | "hostname", _) => {
                output = vec![Value::from(Origin::LocalNetwork, span)]
            }
            // Where `..` leads from an unknown folder is not known either.
            ("realpath" | "readlink" | "dirname", [path])
                if path.text.starts_with(UNKNOWN) && !path.is_operand() =>
            {
                output = vec![path.with_text(&UNKNOWN.to_string())]
            }
            ("realpath" | "readlink", [path]) => {
                output = vec![path.with_text(&self.absolute(path))]
            }
            ("dirname", [path]) => {
                output = vec![path.with_text(paths::parent(&self.absolute(path)))]
            }
            ("basename", [path]) => {
                output = vec![path.with_text(paths::name(path.text.trim_end_matches('/')))]
            }
            ("git", [verb])
                if verb.text == "rev-parse"
                    && self.phase.is_launch()
                    && arguments.iter().any(|word| {
                        word.text == "--show-toplevel" || word.text == "--absolute-git-dir"
                    }) =>
            {
                let top = if self.process.folder.starts_with(HOST_PROJECT) {
                    HOST_PROJECT
                } else {
                    HOST_CHOSEN
                };
                let is_top = arguments.iter().any(|word| word.text == "--show-toplevel");
                output = vec![Value::known(
                    paths::join(top, if is_top { "" } else { ".git" }),
                    span,
                )]
            }
            ("id", []) if has(&['g']) && !has(&['n']) => {
                output = vec![Value::known(self.user_id(), span)]
            }
            ("which", [program]) => output = vec![(*program).clone()],
            ("mktemp", _) => {
                output = vec![Value::known(format!("{TEMPORARY}{}", span.start), span)]
            }
            ("pwd", _) => output = vec![Value::known(&self.process.folder, span)],
            ("whoami", _) => output = vec![Value::known(&self.process.user, span)],
            // The number is not known, but whose it is matters.
            ("id", [user]) if has(&['u']) => {
                output = vec![user.with_text(&format!("{}{UNKNOWN}", user.text))]
            }
            ("id", []) if has(&['u']) => {
                output = vec![Value::known(
                    if has(&['n']) {
                        &self.process.user
                    } else {
                        self.user_id()
                    },
                    span,
                )]
            }
            // A launcher removes what it wrote for a container only once that is in use.
            ("rm", _) if self.phase.is_launch() => {}
            ("rm", files) => {
                self.spend(files.len() * (self.machine.files.size() / 4));
                for file in files
                    .iter()
                    .filter(|file| file.is_known() && !self.exhausted())
                    .map(|file| self.absolute(file))
                    .collect::<Vec<_>>()
                {
                    self.contest(&file);
                    self.machine.files.remove(&file);
                }
            }
            ("install", [.., source, target]) if source.text == "/dev/stdin" => {
                self.write(target, self.input.to_vec(), false)
            }
            ("install", [.., source, target])
                if has(&['m', 'o', 'g']) && !target.text.ends_with('/') =>
            {
                self.copy(&[source], target)
            }
            ("cp" | "mv" | "ln" | "install", [sources @ .., target]) => self.copy(sources, target),
            ("sed", [script, file]) if has(&['i']) => self.edit(script, file),
            ("tar" | "bsdtar" | "zstd" | "funzip", _)
                if self.input.iter().any(|chunk| chunk.download.is_some()) =>
            {
                self.note_download(&Value::joined(self.input.iter(), "", span), true);
            }
            ("unzip" | "tar", [.., _]) => operands
                .iter()
                .take(2)
                .for_each(|archive| self.put_to_use(archive)),
            ("visudo", _) if !self.input.is_empty() && !has(&['c']) => self.write(
                &Value::known("/etc/sudoers", span),
                self.input.to_vec(),
                true,
            ),
            ("printenv", []) if self.phase.is_launch() => output = vec![self.whole_environment()],
            ("envsubst", _) => output = self.input.to_vec(),
            ("chown", [owner, files @ ..]) => self.grant(files, Some(&owner.text), has(&['R'])),
            ("chmod", [mode, files @ ..]) => {
                // An image that is made for any uid opens its account files to the group that every uid gets.
                let opens_accounts = lets_group_write(&mode.text)
                    && files.iter().any(|file| file.text == "/etc/passwd");
                if lets_anyone_write(&mode.text) || opens_accounts {
                    self.grant(files, None, has(&['R']));
                }
                if makes_executable(&mode.text) {
                    files.iter().for_each(|file| self.put_to_use(file));
                }
            }
            ("dpkg" | "apt" | "apt-get" | "rpm" | "dnf" | "yum" | "apk", files) => {
                for file in files.iter().filter(|file| {
                    [".deb", ".rpm", ".apk"]
                        .iter()
                        .any(|ending| file.text.ends_with(ending))
                }) {
                    self.put_to_use(file);
                }
            }
            _ if !self.phase.is_live() && engines::prints_output(name, arguments) => {
                output = vec![Value::from(Origin::Container, span)]
            }
            _ if is_listed(name, FILTERS) => {
                let is_file = |operand: &&&Value| {
                    self.input.is_empty() && !operand.text.contains([' ', '^', '$', '|', '['])
                };
                let skipped = usize::from(matches!(
                    name,
                    "grep" | "egrep" | "sed" | "awk" | "jq" | "yq"
                ));
                let file = operands
                    .iter()
                    .skip(skipped)
                    .next_back()
                    .filter(is_file)
                    .filter(|_| !(name == "sed" && has(&['i'])));
                let input = file.map_or(self.input.to_vec(), |file| self.read(file));
                output = vec![Value::derived(&input, span)];
            }
            // No host name survives a hash, and looking for them in whole files is slow.
            ("sha256sum" | "sha1sum" | "shasum" | "md5sum" | "cksum", _) => {
                output = vec![Value::unknown(span)]
            }
            _ => output = vec![Value::derived(self.input.iter(), span)],
        }
        self.output.extend(output);
        if is_listed(name, PROBES) {
            Status::Unknown
        } else {
            Status::Likely
        }
    }

    /// `sed -i` is followed only where it adds `NOPASSWD` to sudoers.
    fn edit(&mut self, script: &Value, file: &Value) {
        let is_sudoers = self.absolute(file).starts_with("/etc/sudoers");
        let mut parts = script.text.split(['/', '|']);
        let line = parts
            .rfind(|part| part.contains("NOPASSWD"))
            .filter(|_| is_sudoers && !script.text.ends_with("/d"));
        if let Some(line) = line {
            let line = line
                .trim_start_matches("\\1")
                .trim_start_matches("a ")
                .replace("\\t", " ");
            let line = if line.contains("ALL=") {
                line
            } else {
                format!("%sudo ALL=(ALL) {}", line.trim_start_matches("ALL").trim())
            };
            // A pattern that only takes a comment's mark away may stop short of the commands.
            let rest = if line.ends_with("NOPASSWD") {
                ": ALL"
            } else {
                ""
            };
            self.write(
                file,
                vec![script.with_text(&format!("{line}{rest}\n"))],
                true,
            );
        }
    }

    /// Notes that a file is installed as a program, in case it was downloaded.
    fn put_to_use(&mut self, file: &Value) {
        if let Some(Content::Written(chunks)) = self
            .machine
            .files
            .get(&self.absolute(file), &self.loader.sources)
        {
            self.spend(chunks.iter().map(|chunk| 1 + chunk.weight()).sum());
            self.note_download(&Value::joined(&chunks, "", self.span), true);
        }
    }

    fn grant(&mut self, files: &[&Value], owner: Option<&str>, recursive: bool) {
        for pattern in files.iter().flat_map(|file| braces(file)) {
            self.spend(1);
            if self.exhausted() {
                return;
            }
            for file in self.glob(&pattern) {
                self.machine
                    .files
                    .grant(&self.absolute(&file), owner, recursive, self.span);
            }
        }
    }

    fn copy(&mut self, sources: &[&Value], target: &Value) {
        let destination = self.absolute(target);
        let into_folder = target.text.ends_with('/')
            || matches!(
                paths::name(&destination),
                "bin" | "sbin" | "sudoers.d" | "tmp"
            );
        for source in sources {
            // A sudo rule from a file that is not known may say anything.
            let is_rule = destination.starts_with("/etc/sudoers") && source.text != "/dev/null";
            let unread = is_rule.then(|| Content::Written(vec![Value::unknown(self.span)]));
            let Some(content) = self
                .machine
                .files
                .get(&self.absolute(source), &self.loader.sources)
                .or(unread)
            else {
                continue;
            };
            self.spend(
                8 + if let Content::Written(chunks) = &content {
                    chunks.iter().map(|chunk| 1 + chunk.weight()).sum()
                } else {
                    0
                },
            );
            let name = if into_folder {
                paths::name(&source.text)
            } else {
                ""
            };
            let path = paths::join(&destination, name);
            self.contest(&path);
            self.machine.files.put(&path, content);
        }
    }

    /// What `curl` or `wget` prints; a download to a file is written there instead.
    fn download(&mut self, tool: &str, arguments: &[Value]) -> Vec<Value> {
        let url = arguments.iter().find(|word| word.text.contains("://"));
        let url = url.or_else(|| {
            arguments.iter().find(|word| {
                word.text.starts_with(UNKNOWN)
                    || word.text.split('/').next().is_some_and(is_host_name)
            })
        });
        let address = url.map_or(UNKNOWN.into(), |url| url.text.clone());
        let url = Text::new(&address, self.span);
        let reply = Value {
            download: Some(Rc::new(url.clone())),
            ..Value::from(Origin::Fetched(url), self.span)
        };
        let (letter, long) = if tool == "curl" {
            ('o', "--output")
        } else {
            ('O', "--output-document")
        };
        let short_flags = || {
            arguments
                .iter()
                .enumerate()
                .filter(|(_, word)| word.text.starts_with('-') && !word.text.starts_with("--"))
        };
        let named = option(arguments, &[long]).or_else(|| {
            short_flags().find_map(|(index, word)| match word.text.split_once(letter)? {
                (_, "") => arguments.get(index + 1).cloned(),
                (_, attached) => Some(word.with_text(attached)),
            })
        });
        let keeps_name = tool == "wget" || short_flags().any(|(_, word)| word.text.contains('O'));
        let remote_name = paths::name(address.split('?').next().unwrap_or(&address));
        let folder = option(arguments, &["-P", "--directory-prefix", "--output-dir"])
            .map(|folder| folder.text)
            .unwrap_or_default();
        match named.or_else(|| {
            keeps_name.then(|| Value::known(paths::join(&folder, remote_name), self.span))
        }) {
            Some(file) if !matches!(file.text.as_str(), "-" | "/dev/stdout") => {
                self.write(&file, vec![reply], false);
                Vec::new()
            }
            _ => vec![reply],
        }
    }
}

fn makes_executable(mode: &str) -> bool {
    u32::from_str_radix(mode, 8).map_or(mode.contains('x') && !mode.contains('-'), |bits| {
        bits & 0o111 != 0
    })
}
