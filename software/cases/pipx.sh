# A shell runs a tool that pipx installed on the host.
# needs: pipx
# packages: pipx

# --- host
mkdir -p "$HOME/wheel/shout-1.dist-info"
cd "$HOME/wheel"
echo 'def main(): print(input().upper())' >shout.py
printf 'Metadata-Version: 2.1\nName: shout\nVersion: 1\n' >shout-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >shout-1.dist-info/WHEEL
printf '[console_scripts]\nshout = shout:main\n' >shout-1.dist-info/entry_points.txt
find . -type f -printf '%P,,\n' >../RECORD
mv ../RECORD shout-1.dist-info
python3 -m zipfile -c shout-1-py3-none-any.whl shout.py shout-1.dist-info
# pipx upgrades its own pip first, which offline it can do only from Debian's wheels.
PIP_NO_INDEX=1 PIP_FIND_LINKS=/usr/share/python-wheels pipx install ./shout-1-py3-none-any.whl
# --- run
echo hello | shout
