"""Files for the agent's virtual environment, which give its PATH to a child process that is started with none.

Such a child would get the system's `python3` or `node`, which a sandbox does not let us replace.
"""

from hab_folder.python_packages import VENV

_PATH = f"{VENV}/path"
NODE_HOOK = f"{VENV}/children.cjs"
_PYTHON = f"""\
import sys

def add_path(event, arguments):
    if event == "subprocess.Popen" and isinstance(env := arguments[3], dict) and not env.keys() & {{"PATH", b"PATH"}}:
        with open("{_PATH}") as file:
            env["PATH"] = file.read()

sys.addaudithook(add_path)
"""
_NODE = f"""\
const children = require("child_process"), path = () => require("fs").readFileSync("{_PATH}", "utf8");
const {{ spawn }} = children.ChildProcess.prototype;
children.ChildProcess.prototype.spawn = function (options) {{
  if (options.envPairs?.every((pair) => !pair.startsWith("PATH="))) options.envPairs.push(`PATH=${{path()}}`);
  return spawn.call(this, options);
}};
const withPath = (each) => (each?.env && !each.env.PATH ? {{ ...each, env: {{ ...each.env, PATH: path() }} }} : each);
for (const name of ["spawnSync", "execSync", "execFileSync"]) {{
  const original = children[name];
  children[name] = (...given) => original(...given.map(withPath));
}}
"""
_ENV = f"""\
#!/bin/sh
case "$1 ${{2--}}" in "-i "[!-]* | "- "[!-]*) shift; set -- -i "PATH=$(cat {_PATH})" "$@" ;; esac
exec /usr/bin/env "$@"
"""
#: By path in the environment.
FILES = {
    "projects/_hab_children.py": _PYTHON,
    "projects/_hab_children.pth": "import _hab_children\n",
    "children.cjs": _NODE,
    "bin/env": _ENV,
}
