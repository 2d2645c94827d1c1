// A stand-in for the panel's preload: it runs the hooks in a shell, and takes its variables.
require("./env.js");
process.env.NODE_OPTIONS = process.env.PREV_NODE_OPTIONS;
const line = '. "$file_task_before" "$0" && eval "$1" && printf "\\0" && env -0';
const name = process.argv[1].slice(process.env.dir_scripts.length + 1);
const words = ["-c", line, name, process.env.task_before ?? ""];
const hooks = require("child_process").spawnSync("bash", words, { encoding: "utf8" });
if (hooks.status === 0) {
  const [output, ...variables] = hooks.stdout.split("\0").slice(0, -1);
  process.stdout.write(output);
  for (const [key, value] of variables.map((variable) => variable.split(/=(.*)/s))) process.env[key] = value;
} else {
  console.log("run task before error");
}
