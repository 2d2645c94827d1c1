"""Files, uploads and watchers."""

import gzip
import io
import os
from datetime import UTC, datetime, timedelta

import e2b
import httpx
import pytest
from conftest import eventually, proc
from e2b import exceptions as errors
from support import credentials, shell

pytest_plugins = ["own_fixtures"]


def test_files_are_written_read_listed_and_moved(box):
    files, data = box.files, os.urandom(1 << 20)
    written = files.write("a/é.txt", "text é")
    assert (written.name, written.path) == ("é.txt", "/home/user/a/é.txt")
    assert files.read(written.path) == shell(box, f"cat {written.path}") == "text é"
    for source, options in (
        (data, {}),
        (data, {"gzip": True}),
        (io.BytesIO(data), {}),
        (io.BytesIO(data), {"use_octet_stream": False}),
        (iter([data[:9], data[9:]]), {"gzip": True}),
    ):
        files.write("/tmp/data", source, **options)
        assert b"".join(files.read("/tmp/data", "stream")) == data
        files.remove("/tmp/data")
    many = {"~/a/b/one": "1", "a/b/empty": "", "/tmp/back\\slash; x": "\r\n--"}
    files.write_files([{"path": path, "data": text} for path, text in many.items()])
    assert {path: files.read(path) for path in many} == many

    shell(box, "ln -s b a/link; chmod 640 a/b/one")
    kinds = {it.path.removeprefix("/home/user/a/"): it.type.value for it in files.list("a", 2)}
    assert kinds == {"b": "dir", "link": "symlink"} | dict.fromkeys(
        ["b/empty", "b/one", "é.txt"], "file"
    )
    info = files.rename("a/b/one", "c/two")
    assert (info.path, info.size, info.permissions) == ("/home/user/c/two", 1, "-rw-r-----")
    assert abs(info.modified_time - datetime.now(UTC)) < timedelta(minutes=10)
    assert files.get_info("/home/user").type == e2b.FileType.DIR
    assert files.make_dir("d/e") and not files.make_dir("d/e")
    files.remove("d"), files.remove("d")
    assert files.exists("c/two") and not files.exists("d") and not files.exists("c/two/three")
    for act in files.read, files.list, files.get_info, files.watch_dir:
        with pytest.raises(errors.FileNotFoundException):
            act("missing")
    for act, path in (files.read, "a"), (files.make_dir, "c/two"), (files.remove, "."):
        with pytest.raises(errors.InvalidArgumentException):
            act(path)
    with pytest.raises(errors.SandboxException, match="403"):
        files.write("/usr/planted", "text")


def test_an_upload_is_streamed_and_a_broken_one_changes_nothing(single, local):
    def peak():
        return int(proc(single.pid, "status").partition("VmHWM:")[2].split()[0]) << 10

    def post(content, **more):
        headers = credentials(local) | {name.replace("_", "-"): it for name, it in more.items()}
        return single.http.post("/files?path=file", content=content, headers=headers)

    form, size, before = "multipart/form-data; boundary=b", 96 << 20, peak()
    head = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
    zeros = [bytes(1 << 20)] * (size >> 20)
    for content, headers in (
        (iter([head, *zeros, b"\r\n--b--\r\n"]), {"content_type": form}),
        (gzip.compress(bytes(size), 1), {"content_encoding": "gzip"}),
    ):
        assert post(content, **headers).status_code == 200
        assert local.files.get_info("file").size == size
        local.files.remove("file")
    assert "too long" in post(iter([b"--b\r\n", *zeros[:8]]), content_type=form).json()["message"]
    assert peak() - before < size // 3

    local.files.write("file", "kept")
    for content, headers in (
        (head + b"cut short", {"content_type": form}),
        (gzip.compress(b"cut short")[:-3], {"content_encoding": "gzip"}),
        (gzip.compress(b"text") + b"more", {"content_encoding": "gzip"}),
        (b"", {"content_encoding": "gzip"}),
        (b"text", {"content_type": "multipart/form-data"}),
    ):
        assert post(content, **headers).json()["code"] == 400
    assert local.files.read("file") == "kept"


def test_a_signed_url_opens_one_path_for_one_purpose(box):
    up, down = box.upload_url("a b"), box.download_url("a b", use_signature_expiration=100)
    assert httpx.post(up, files={"file": ("other", b"text")}).json()[0]["name"] == "a b"
    got = httpx.get(down)
    assert (got.text, got.headers["x-content-type-options"]) == ("text", "nosniff")
    assert httpx.post(up, files=[("file", ("a", b"text")), ("file", ("b", b""))]).status_code == 400
    for refused in (
        httpx.get(up),
        httpx.post(down, content=b"changed"),
        httpx.get(httpx.URL(down).copy_set_param("path", "other")),
        httpx.get(httpx.URL(down).copy_remove_param("signature_expiration")),
        httpx.get(httpx.URL(down).copy_remove_param("signature")),
        httpx.get(box.download_url("a b", use_signature_expiration=-5)),
    ):
        assert (refused.status_code, refused.json()["code"]) == (401, 401)
    assert shell(box, "ls; cat a*") == "a b\ntext"


def test_a_watcher_is_polled_and_is_bounded(local):
    watcher, seen = local.files.watch_dir("/home/user", recursive=True), set()
    shell(local, "echo > a; chmod 600 a; mv a b; rm b; mkdir d; touch d/e")
    eventually(
        lambda: (
            seen.update(f"{it.type.value} {it.name}" for it in watcher.get_new_events())
            or "create d/e" in seen
        )
    )
    assert seen >= {"create a", "write a", "chmod a", "rename a", "create b", "remove b"}
    others = [local.files.watch_dir("/tmp") for _ in range(7)]
    with pytest.raises(errors.RateLimitException, match="at most 8 watchers"):
        local.files.watch_dir("d")
    for it in [watcher, *others]:
        it.stop()

    unread = local.files.watch_dir("d")
    shell(local, "cd d; for n in {1..4000}; do : > $n-" + "x" * 240 + "; done")
    eventually(lambda: "file-helper" not in shell(local, "cat /proc/[0-9]*/cmdline || true"))
    assert 1000 < len(unread.get_new_events()) < 4000
    with pytest.raises(errors.SandboxException, match="left unread"):
        unread.get_new_events()
