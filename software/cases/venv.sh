# Python makes a virtual environment, and pip builds and installs the project in it.
# needs: /usr/lib/python3*/ensurepip /usr/lib/python3/dist-packages/setuptools /usr/lib/python3/dist-packages/wheel
# packages: python3-venv python3-setuptools python3-wheel

# --- host
echo 'def main(): print(6 * 7)' >answer.py
echo 'import setuptools
setuptools.setup(name="answer", py_modules=["answer"], entry_points={"console_scripts": ["answer = answer:main"]})' >setup.py
# --- run
python3 -m venv --system-site-packages .venv
.venv/bin/pip install --quiet --no-index --no-build-isolation .
.venv/bin/answer
