# A stand-in for Qinglong's launcher, with the names that the integration relies on.
export dir_scripts=$QL_DIR/data/scripts dir_preload=$QL_DIR/shell/preload PYTHONUNBUFFERED=1
export file_env=$dir_preload/env.sh file_preload_js=$dir_preload/sitecustomize.js
export file_task_before=$QL_DIR/data/config/task_before.sh file_auth_token=$QL_DIR/data/config/token.json
__ql_token__=$(cut -d'"' -f4 "$file_auth_token")

make_dir() { mkdir -p "$1"; }
handle_task_start() { :; }
define_program() {
  case $1 in *.js) which_program=node ;; *.py) which_program=python3 ;; *.sh) which_program=. ;; *) which_program= ;; esac
}

launch() {
  local folder=${work_dir:-$dir_scripts}
  [[ ${work_dir:-} || $1 != */* ]] || folder=${1%/*}
  cd "$dir_scripts" && cd "$folder" || return
  if [[ $1 =~ \.(js|py|sh)$ ]]; then
    $timeoutCmd $which_program "${1##*/}" "${passed[@]}"
  else
    $timeoutCmd $which_program "$@"
  fi
}

. "$QL_DIR/data/config/config.sh"
timeoutCmd=
[[ $1 != -m ]] || { timeoutCmd="timeout --foreground -s INT $2"; shift 2; }
task_shell_params=()
while [[ $# != 0 && $1 != -- ]]; do task_shell_params+=("$1"); shift; done
passed=("${@:2}")
define_program "${task_shell_params[@]}"
handle_task_start
case ${task_shell_params[0]} in
*.js) export PREV_NODE_OPTIONS= NODE_OPTIONS="-r $file_preload_js " ;;
*.py) export PREV_PYTHONPATH= PYTHONPATH=$dir_preload: ;;
*) . "$file_env"; . "$file_task_before" "${task_shell_params[@]}"; eval "${task_before:-}" ;;
esac
launch "${task_shell_params[@]}"
_task_exit_code=$?
unset NODE_OPTIONS PYTHONPATH
eval "${task_after:-}"
