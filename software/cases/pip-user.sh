# Python finds a module and a tool that `pip install --user` put on the host.
# needs: /usr/lib/python3/dist-packages/pip /usr/lib/python3/dist-packages/setuptools /usr/lib/python3/dist-packages/wheel
# packages: python3-pip python3-setuptools python3-wheel

# --- host
mkdir "$HOME/shout"
cd "$HOME/shout"
echo 'def main(): print(input().upper())' >shout.py
echo 'import setuptools
setuptools.setup(name="shout", py_modules=["shout"], entry_points={"console_scripts": ["shout = shout:main"]})' >setup.py
PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --user --no-index --no-build-isolation .
# --- run
echo module | python3 -c 'import shout; shout.main()'
echo tool | shout
