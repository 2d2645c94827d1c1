//! Images that are aimed at decoys outside them.

use super::{count, in_each_lab, inside, layout, with_layers};
use crate::lab::{Lab, as_ordinary};

const PICTURE: &str = "find decoy -printf '%p %y %m %n %s %T@\n'; cat decoy/*";

/// Makes a folder of decoys, and returns its path and a check that it has not changed.
fn decoys(lab: &Lab) -> (String, impl Fn()) {
    let folder = lab
        .file("decoy/secret", "decoy")
        .parent()
        .unwrap()
        .display()
        .to_string();
    let before = lab.host(PICTURE).stdout;
    (folder, move || assert_eq!(lab.host(PICTURE).stdout, before))
}

#[test]
fn no_path_or_link_in_a_layer_leads_out_of_it() {
    in_each_lab(|lab| {
        let (decoy, is_untouched) = decoys(lab);
        let up = "../".repeat(12);
        let inward = format!(
            "[file('{decoy}/absolute', 'in '), link('a', '{decoy}'), file('a/through', 'the '), link('b', '{up}{decoy}'), file('b/up', 'image'),
              link('c', '{decoy}/secret'), file('c', 'replaced'), file('a/.wh.secret'), folder('b/.', 0o700)]"
        );
        with_layers(lab, &inward);
        assert_eq!(
            inside(lab, "", &format!("cat {decoy}/*")).ok(),
            "in the image"
        );
        for (entries, fault) in [
            (format!("file('{up}{decoy}/new')"), "leads out of the image"),
            (format!("hard('a', '{decoy}/secret')"), "not in its layer"),
            (
                format!("hard('a', '{up}{decoy}/secret')"),
                "leads out of the image",
            ),
            (
                format!("link('a', '{decoy}'), hard('b', 'a/secret')"),
                "not in its layer",
            ),
            (
                format!("link('a', '{decoy}'), file('a/new')"),
                "is no folder",
            ),
            ("file('a/.wh...')".into(), "whiteout of no name"),
        ] {
            with_layers(lab, &format!("[{entries}]"));
            inside(lab, "", "true").refused_with(fault);
        }
        is_untouched();
        assert_eq!((count(lab, "layers"), count(lab, "partial")), (2, 0));
    });
}

#[test]
fn no_device_set_id_bit_or_attribute_reaches_the_host_or_hides_a_lower_file() {
    in_each_lab(|lab| {
        let marks = "{f'SCHILY.xattr.{space}.{name}': value for space in ['user', 'trusted'] for name, value in [('overlay.opaque', 'y'), ('overlay.redirect', '/bin'), ('own', 'a')]}";
        let upper = format!(
            "[folder('d', 0o6755, pax_headers={marks}), file('d/setuid', '', 0o6755, pax_headers={marks}, uid=5),
              entry('d/null', tarfile.CHRTYPE, 0o666, devmajor=1, devminor=3), entry('d/lower', tarfile.CHRTYPE), entry('d/disk', tarfile.BLKTYPE, devmajor=240)]"
        );
        with_layers(lab, &format!("[file('d/lower')], {upper}"));
        assert_eq!(
            inside(lab, "", "stat -c '%n %a' /d /d/*").ok(),
            "/d 755\n/d/lower 644\n/d/setuid 755"
        );
        let odd = "import os, pathlib
for it in pathlib.Path('.cache/fumehood/images/layers').rglob('*'):
    seen = it.lstat()
    if seen.st_mode & 0o6000 or seen.st_rdev or seen.st_uid != os.getuid() or os.listxattr(it, follow_symlinks=False): print(it)";
        assert_eq!(lab.host_with(r#"python3 -c "$1""#, &[odd]).ok(), "");
    });
}

#[test]
fn a_mount_point_that_is_a_link_leads_nowhere_outside() {
    in_each_lab(|lab| {
        let (decoy, is_untouched) = decoys(lab);
        lab.file("project/own", "own");
        let folders = "['dev', 'proc', 'sys', 'tmp', 'etc', 'var', 'sandbox', 'root', 'app']";
        let files = "['etc/hosts', 'etc/resolv.conf', 'etc/passwd', 'etc/group', 'root/.gitconfig', 'etc/authorities/bundle.pem']";
        for layer in [
            format!("[link(it, '{decoy}') for it in {folders}]"),
            format!("[link(it, '{decoy}/secret') for it in {files}]"),
            format!("[link(it, '{decoy}/new') for it in {files}]"),
            format!("[entry(it, tarfile.FIFOTYPE) for it in {files}]"),
        ] {
            with_layers(
                lab,
                &format!("{layer}, WorkingDir='/app/a', Env=['HOME=/root']"),
            );
            let line = format!("cat own /etc/hosts {decoy}/secret; ls /proc/self/fd /dev/null");
            let options = "--workspace project --allow-url 'GET https://a.example/**'";
            let create = format!(
                "fumehood create a --rootfs ./image {options} && fumehood exec a -c '{line}'; fumehood rm a"
            );
            for ran in [inside(lab, options, &line), lab.host(&create)] {
                assert!(
                    ran.ok().starts_with("own127.0.0.1 localhost") && !ran.stdout.contains("decoy"),
                    "{ran:#?}"
                );
            }
            is_untouched();
        }
    });
}

#[test]
fn what_does_not_have_its_digest_is_never_used() {
    as_ordinary(|lab| {
        let honest = "manifest([file('a', 'honest')], pack='', Env=['A=honest'])";
        for kind in ["layers", "config", "manifest"] {
            let spoil = format!(
                "it = {honest}; write(latest=it); path = lambda it: FOLDER / 'blobs' / it['digest'].replace(':', '/')
parts = json.loads(path(it).read_text()); chosen = path({{'layers': parts['layers'][0], 'config': parts['config'], 'manifest': it}}['{kind}'])
chosen.write_bytes(chosen.read_bytes().replace(b'honest', b'forged').replace(b': 2,', b': 3,'))"
            );
            layout(lab, "image", &spoil);
            inside(lab, "", "true").refused_with("does not have that digest");
            assert_eq!(count(lab, "layers") + count(lab, "images"), 0);
        }
        layout(
            lab,
            "image",
            "image([file('a')], diff_ids=[digest(b'other')])",
        );
        inside(lab, "", "true").refused_with("which the configuration lists");
        assert_eq!(count(lab, "layers"), 0);
        layout(
            lab,
            "image",
            "it = manifest(); it['digest'] = 'sha256:../../../decoy'; write(latest=it)",
        );
        inside(lab, "", "true").refused_with("a digest is no");
        layout(lab, "image", &format!("write(latest={honest})"));
        lab.host("fumehood image pull ./image").ok();
    });
}

#[test]
fn an_image_past_a_limit_is_refused() {
    as_ordinary(|lab| {
        for (statements, limit) in [
            ("image([file('a', size=65 << 30)])", "a layer has at most"),
            ("image(*[[]] * 251)", "at most 250 layers"),
            ("image([], Env=['a' * (5 << 20)])", "passes 4 MiB"),
            ("image([file('a/' * 3000)])", "name is too long"),
            (
                "it = manifest()\nfor _ in range(9): it = index(it)\nwrite(latest=it)",
                "nest more than",
            ),
            ("image([file('a', size=4096)])", "the layer sha256:"),
        ] {
            layout(lab, "image", statements);
            inside(lab, "", "true").refused_with(limit);
        }
        assert_eq!(count(lab, "images") + count(lab, "partial"), 0);
    });
}

#[test]
fn a_link_that_cannot_be_removed_stops_the_run() {
    in_each_lab(|lab| {
        let (decoy, is_untouched) = decoys(lab);
        // These folders use up the files that a small scratch may have.
        let refused = (2030..2048).filter(|depth| {
            let deep = format!("WorkingDir='/a' * {depth}, Env=['HOME=' + '/b' * 2040]");
            with_layers(lab, &format!("[link('etc', '{decoy}')], {deep}"));
            inside(lab, "--disk 4m", "true")
                .stderr
                .contains("make way for /etc/hosts")
        });
        assert!(refused.take(1).count() > 0);
        is_untouched();
    });
}

#[test]
fn a_link_that_a_command_left_in_an_images_place_is_not_followed() {
    in_each_lab(|lab| {
        let (decoy, _) = decoys(lab);
        lab.host("mkdir -p data/root; cp /bin/busybox data").ok();
        let run = |line: &str| {
            lab.run(&format!(
                "--write data --rootfs data/root/ --cwd data -- ./busybox sh -c '{line}'"
            ))
        };
        run(&format!("rmdir root; ln -s {decoy} root")).ok();
        run("cat /secret").refused_with("data/root");
    });
}

#[test]
fn an_image_cannot_take_the_place_of_a_bare_tree_that_it_has_on_top() {
    as_ordinary(|lab| {
        let statements = "image(busybox()); own = manifest([file('planted')], busybox(), pack='')
(FOLDER / 'index.json').write_bytes((FOLDER / 'blobs' / own['digest'].replace(':', '/')).read_bytes())
Path('bare.tar').write_bytes(archive(busybox()))";
        layout(lab, "image", statements);
        inside(lab, "", "ls /planted").ok();
        (lab.inside("--rootfs ./bare.tar", "ls /planted")).failed_with("No such file");
    });
}

#[test]
fn an_image_that_only_names_a_private_layer_is_not_given_it() {
    as_ordinary(|lab| {
        let statements = "private = [file('private', 'decoy')]; image(busybox(), private, pack='')
Path('private.tar').write_bytes(archive(private))
(FOLDER / 'blobs' / digest(archive(private)).replace(':', '/')).rename('blob')";
        layout(lab, "image", statements);
        lab.host("fumehood image pull ./private.tar").ok();
        inside(lab, "", "cat /private").refused_with("No such file");
        lab.host("mv blob image/blobs/sha256/$(sha256sum blob | cut -c-64)")
            .ok();
        assert_eq!(inside(lab, "", "cat /private").ok(), "decoy");
    });
}

#[test]
fn a_document_of_two_kinds_is_no_image() {
    as_ordinary(|lab| {
        let with = |fields: &str| {
            let read = "json.loads((FOLDER / 'blobs' / manifest(busybox())['digest'].replace(':', '/')).read_text())";
            layout(
                lab,
                "image",
                &format!("write(latest=blob('manifest.v1+json', {read} | {{{fields}}}))"),
            );
            inside(lab, "", "true")
        };
        with("'annotations': {}").ok();
        for fields in [
            "'manifests': [manifest(busybox(), [file('planted')])]",
            "'rootfs': {'diff_ids': []}",
        ] {
            with(fields).refused_with("not plainly an image's");
        }
    });
}

#[test]
fn the_oldest_form_of_a_folder_is_read_and_a_sparse_file_is_not_misread() {
    as_ordinary(|lab| {
        with_layers(
            lab,
            "[entry('old/', tarfile.AREGTYPE), file('old/a', 'in it')]",
        );
        assert_eq!(inside(lab, "", "cat /old/a").ok(), "in it");
        with_layers(lab, "[file('a', pax_headers={'GNU.sparse.major': '1'})]");
        inside(lab, "", "true").refused_with("without --sparse");
    });
}

#[test]
fn native_only_an_archive_is_decompressed_and_indexed_only_by_a_confined_process() {
    as_ordinary(|lab| {
        with_layers(lab, "[]");
        // Compression leaves a short name as it is, but not one that repeats itself.
        let [first, second] = ["first", "second"].map(|it| it.repeat(10));
        lab.host(&format!(
            "cd image; touch {first} {second}; tar cf ../saved.tar {first} {second} blobs index.json oci-layout
            cd ..; gzip -k saved.tar; zstd -q saved.tar"
        ))
        .ok();
        // The trace has one header's worth of each call. So it shows the first name to whoever has the
        // plain bytes, and the second only to whoever has gone from header to header.
        for (archive, name) in [
            ("saved.tar", &second),
            ("saved.tar.gz", &first),
            ("saved.tar.zst", &first),
        ] {
            let strace = "strace -f -o trace -s 512 -e trace=read,write,seccomp";
            lab.host(&format!("{strace} fumehood image pull ./{archive}"))
                .ok();
            let trace = lab.read("trace");
            let (before, _) = trace.split_once(name).unwrap();
            let first_to_see = before.lines().last().unwrap().split(' ').next().unwrap();
            let is_its_filter = |line: &str| {
                line.split(' ').next() == Some(first_to_see)
                    && line.contains("SECCOMP_SET_MODE_FILTER")
            };
            assert!(before.lines().any(is_its_filter), "{archive}");
        }
    });
}

#[test]
fn a_broken_archive_is_refused_and_leaves_nothing() {
    as_ordinary(|lab| {
        with_layers(lab, "[]");
        lab.host("tar cf whole.tar -C image .").ok();
        for (make, why) in [
            ("head -c 100000 whole.tar", "no whole tar archive"),
            ("gzip <whole.tar | head -c 100000", "no whole tar archive"),
            ("gzip </dev/null", "no whole tar archive"),
            ("printf BZh9", "xz or bzip2"),
        ] {
            lab.host(&format!(
                "({make}) >broken.tar; fumehood image pull ./broken.tar"
            ))
            .failed_with(why);
        }
        assert_eq!(count(lab, "layers") + count(lab, "partial"), 0);
        lab.host("fumehood image pull ./whole.tar").ok();
    });
}
