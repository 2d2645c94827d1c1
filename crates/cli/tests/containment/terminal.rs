//! Interactive use, driven through a real terminal with a job-control shell on it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::lab::{Lab, PATIENCE, as_everyone, eventually};
use crate::landlock::either;

pub struct Screen {
    master: File,
    shell: Child,
    unread: String,
}

impl Screen {
    pub fn open(lab: &Lab) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let side = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = lab.command("setsid");
        command
            .args(["--ctty", "dash", "-i"])
            .env("PS1", "host> ")
            .stdin(side())
            .stdout(side())
            .stderr(side());
        let mut screen = Self {
            shell: command.spawn().unwrap(),
            master: master.into(),
            unread: String::new(),
        };
        screen.resize(24, 80);
        screen.expect("host> ");
        screen
    }

    pub fn resize(&self, ws_row: u16, ws_col: u16) {
        tcsetwinsize(
            &self.master,
            Winsize {
                ws_row,
                ws_col,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
    }

    /// Returns what came before it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let mut polled = [rustix::event::PollFd::new(
                &self.master,
                rustix::event::PollFlags::IN,
            )];
            let patience = (*PATIENCE / 4).try_into().unwrap();
            assert_eq!(
                rustix::event::poll(&mut polled, Some(&patience)),
                Ok(1),
                "no {text:?} in {:?}",
                self.unread
            );
            let mut bytes = [0; 4096];
            let length = self.master.read(&mut bytes).unwrap();
            self.unread += &String::from_utf8_lossy(&bytes[..length]);
        }
        let all = std::mem::take(&mut self.unread);
        let (before, after) = all.split_once(text).unwrap();
        self.unread = after.into();
        before.into()
    }

    #[track_caller]
    pub fn press(&mut self, keys: &str, expected: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
        self.expect(expected);
    }

    pub fn is_cooked(&self) -> bool {
        tcgetattr(&self.master)
            .unwrap()
            .local_modes
            .contains(LocalModes::ICANON | LocalModes::ECHO)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
pub fn a_shell_inside_has_its_own_terminal_with_resize_and_job_control() {
    as_everyone(|lab| {
        let mut screen = Screen::open(lab);
        screen.press(
            "fumehood run --env PS1=in%%\\  -- dash -i; echo status=$?\n",
            "\nin%% ",
        );
        assert!(!screen.is_cooked());
        screen.press(
            "ls /dev/pts; stty size\n",
            either("0  ptmx\r\n24 80", "denied\r\n24 80"),
        );
        screen.resize(30, 100);
        screen.press("until stty size | grep '30 1'; do :; done\n", "30 100");
        screen.press("sh -c 'echo go$((1)); exec sleep 30'\n", "go1");
        screen.press("\x1a", "Stopped");
        screen.press("kill -9 %1; while kill -0 %1; do sleep 0.1; done; sh -c 'echo go$((2)); exec sleep 30'\n", "go2");
        screen.press("\x03", "in%% ");
        screen.press("exit 3\n", "status=3");
        assert!(screen.is_cooked());
    });
}

#[test]
pub fn a_repl_can_be_interrupted_suspended_and_resumed() {
    as_everyone(|lab| {
        let mut screen = Screen::open(lab);
        screen.press("fumehood run -- python3 -q\n", ">>> ");
        screen.press(
            "import time; print(6 * 7); [time.sleep(0.1) for _ in range(600)]\n",
            "42",
        );
        screen.press("\x03", "KeyboardInterrupt");
        screen.expect(">>> ");
        screen.press("\x1a", "host> ");
        assert!(screen.is_cooked());
        screen.press("fg\n", "python3");
        crate::lab::eventually("a raw terminal", || !screen.is_cooked());
        screen.press("6 * 9\n", "54");
        screen.press("exit()\n", "host> ");
    });
}

#[test]
pub fn a_pipeline_and_a_background_job_leave_the_terminal_alone() {
    as_everyone(|lab| {
        let mut screen = Screen::open(lab);
        screen.press("fumehood run -c 'echo go$((1)); tr a-z A-Z' | cat\n", "go1");
        assert!(screen.is_cooked());
        screen.press("typed\n\x04", "TYPED");
        screen.expect("host> ");
        screen.press(
            "fumehood run -c 'echo go$((2)); exec sleep 30' | cat\n",
            "go2",
        );
        screen.press("\x03", "host> ");
        screen.press(
            "fumehood run -c 'echo go$((3)); read word; echo got-$word' &\n",
            "go3",
        );
        assert!(screen.is_cooked());
        screen.press("fg\n", "read word");
        screen.press("it\n", "got-it");
    });
}

#[test]
pub fn a_command_in_a_substitution_can_ask_for_a_password_and_for_single_keys() {
    as_everyone(|lab| {
        let mut screen = Screen::open(lab);
        lab.file(
            "ask",
            "echo name$((1)) >&2; read name; stty -echo; read word; stty echo -icanon; echo key$((2)) >&2
            echo $name $word $(head -c1) | tr a-z A-Z",
        );
        screen.press("echo got $(fumehood run -c \"$(cat ask)\")\n", "name1");
        screen.press("plain\n", "plain");
        eventually("the echo goes off", || !screen.is_cooked());
        screen.master.write_all(b"decoy\n").unwrap();
        let shown = screen.expect("key2");
        assert!(
            !shown.contains("decoy") && !shown.contains("plain"),
            "{shown:?}"
        );
        screen.press("k", "got PLAIN DECOY K");
        screen.expect("host> ");
        assert!(screen.is_cooked());
    });
}

#[test]
pub fn a_password_for_another_program_of_the_pipeline_is_left_to_that() {
    as_everyone(|lab| {
        let mut screen = Screen::open(lab);
        lab.file(
            "ask",
            "read ready; exec 3</dev/tty; stty -echo <&3; echo ask$((1)); sleep 1; read word <&3; stty echo <&3
            echo outside=$word; cat",
        );
        screen.press(
            "fumehood run -c 'echo; read word; echo inside=$word' | sh ask\n",
            "ask1",
        );
        screen.press("decoy\n", "outside=decoy");
        screen.press("plain\n", "inside=plain");
    });
}

#[test]
pub fn ctrl_c_stops_the_calling_script_unless_the_command_handles_it() {
    as_everyone(|lab| {
        let mut screen = Screen::open(lab);
        for (start, streams, last) in [
            ("", "", "130"),
            ("", "| cat", "130"),
            ("trap exit INT;", "", "7"),
        ] {
            let command = format!("{start} echo ready$((1)); while sleep 0.1; do :; done");
            lab.file(
                "script",
                &format!("fumehood run -c '{command}' {streams}; exit 7"),
            );
            screen.press("bash script\n", "ready1");
            screen.press("\x03", "host> ");
            screen.press("echo status=$?\n", &format!("status={last}"));
            screen.expect("host> ");
        }
    });
}
