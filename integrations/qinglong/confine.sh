# shellcheck shell=bash
# Starts a task's sandbox.

fumehood_folder=${BASH_SOURCE[0]%/*}

# Usage: fumehood_confine CODE ARGUMENT...
# Becomes `fumehood run ARGUMENT...`. Inside, resume.sh runs CODE.
fumehood_confine() {
  # Other tasks could read a file, or change it. One variable holds at most 128 KiB.
  local fumehood_part
  for ((fumehood_part = 0; fumehood_part * 30000 < ${#1}; fumehood_part++)); do
    export "FUMEHOOD_RESUME_$fumehood_part=${1:fumehood_part*30000:30000}"
  done
  FUMEHOOD_TASK_FOLDER=$PWD exec "$fumehood_folder/fumehood" run --policy "${fumehood_folder%/*}/config/fumehood.toml" "${@:2}"
}
