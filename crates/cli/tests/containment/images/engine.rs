//! What Docker builds, saves and pushes to a real registry is the same tree here.

use std::net::TcpListener;
use std::process::{Child, Stdio};

use crate::lab::{Lab, as_root, cannot_run, eventually};

const DOCKERFILE: &str = r#"FROM scratch
COPY busybox /bin/busybox
RUN ["/bin/busybox", "--install", "-s", "/bin"]
RUN mkdir -p /a/b /c /d/e /usr/lib && echo 1 >/a/b/f && echo 2 >/c/g && ln /c/g /c/h && ln -s usr/lib /lib && mkfifo /c/p && echo 3 >/d/e/f
RUN rm -r /a /bin/wc && mkdir /a && echo 4 >/a/new && rm -r /d/e && echo 5 >/d/e && echo 6 >/lib/through && chmod 555 /c
RUN echo 7 >/setuid && chown 5:5 /setuid && chmod 4750 /setuid && echo 8 >"/é $(printf %0150d 0)" && mv /c/g /c/i && mkdir -m 1777 /tmp && echo 9 >/tmp/a && ln /tmp/a /tmp/b
ENV A="b c"
WORKDIR /usr/lib
CMD echo $A $PWD
"#;
/// Prints each entry's kind, mode, contents and time, but for what a runtime generates.
const PICTURE: &str = r#"find . -xdev -mindepth 1 | grep -vE '^./(dev|proc|sys|sandbox|etc|var|.dockerenv)(/|$)' | sort | while read -r it; do
    echo "$(stat -c '%N %F %a' "$it" | sed 's/ 4750$/ 750/') $([ -f "$it" -a ! -L "$it" ] && stat -c %Y "$it" && md5sum <"$it")"; done; stat -c %h tmp/b"#;

struct Registry(Child, u16);

impl Registry {
    fn start(lab: &Lab, more: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let settings = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: blobs}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n{more}"
        );
        let mut command = lab.command("docker-registry");
        command
            .arg("serve")
            .arg(lab.file(&format!("{port}.yml"), &settings));
        let registry = Self(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
            port,
        );
        eventually("a registry", || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        registry
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill().and(self.0.wait());
    }
}

#[test]
fn native_only_the_tree_equals_dockers_export_from_a_registry_or_an_archive() {
    as_root(|lab| {
        let docker = |line: &str| lab.host(&format!("set -e; PATH=$PATH:/usr/local/bin; {line}"));
        if docker("docker info; command -v docker-registry").code != 0 {
            return cannot_run("it needs a Docker engine and docker-registry");
        }
        lab.host("htpasswd -Bbc passwords me decoy-password").ok();
        let (open, closed) = (
            Registry::start(lab, ""),
            Registry::start(lab, "auth: {htpasswd: {realm: a, path: passwords}}"),
        );
        let [name, private] =
            [&open, &closed].map(|it| format!("localhost:{}/test/{}", it.1, lab.name()));
        lab.file("context/Dockerfile", DOCKERFILE);
        let made = docker(&format!(
            "cp /bin/busybox context; DOCKER_BUILDKIT=0 docker build -q --network none -t {name} context; trap 'docker rmi {name}' EXIT
            docker push {name}; docker save -o saved.tar {name}; id=$(docker create {name}); mkdir exported
            docker export $id | tar xp -C exported; docker rm $id"
        ));
        let expected = lab.host_with(r#"cd exported; busybox sh -c "$1""#, &[PICTURE]);
        assert!(
            made.code == 0 && expected.ok().contains("./usr/lib/through"),
            "{made:#?} {expected:#?}"
        );

        lab.run(&format!("--rootfs {private} -- true"))
            .refused_with("docker login");
        docker(&format!(
            "echo decoy-password | docker login -u me --password-stdin localhost:{}",
            closed.1
        ))
        .ok();
        for source in [&private, &name, "saved.tar"] {
            lab.host("fumehood image prune --all").ok();
            let ran = lab.inside(&format!("--rootfs {source} --cwd /"), PICTURE);
            assert_eq!(ran.ok(), expected.ok());
            let digest = ran.receipt["image"]["digest"].as_str().unwrap();
            assert!(
                made.stdout.contains(digest) || source == "saved.tar",
                "{digest}: {made:#?}"
            );
            assert_eq!(lab.run(&format!("--rootfs {source}")).ok(), "b c /usr/lib");
        }
        lab.host(&format!(
            "http_proxy=http://127.0.0.1:1 fumehood image pull {name}"
        ))
        .ok();
        lab.run(&format!("--rootfs {name}:absent -- true"))
            .refused_with("MANIFEST_UNKNOWN");
        drop((open, closed));
        assert_eq!(lab.run(&format!("--rootfs {name}")).ok(), "b c /usr/lib");
    });
}
