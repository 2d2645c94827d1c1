# pytest runs tests that use a temporary folder and capture output.
# needs: /usr/lib/python3/dist-packages/pytest
# packages: python3-pytest

# --- host
cat >test_demo.py <<'EOF'
import os
def test_file(tmp_path):
    assert (tmp_path / "a").write_text("abc") == 3
def test_output(capfd):
    os.system("echo hello")
    assert capfd.readouterr().out == "hello\n"
EOF
# --- run
python3 -m pytest -qq -rA --no-header --tb=short
