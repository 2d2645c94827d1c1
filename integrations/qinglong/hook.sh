# shellcheck shell=bash
# Sourced from config.sh by Qinglong's task launcher. Puts fumehood in front of the program that it chooses.

if ! declare -F define_program handle_task_start >/dev/null; then
  echo "fumehood: this version of Qinglong launches tasks in an unknown way, so the task does not run" >&2
  return 1
fi
declare -F unconfined_define_program >/dev/null && return
# shellcheck source=confine.sh
. "${BASH_SOURCE[0]%/*}/confine.sh" || return
# shellcheck source=sourced.sh
. "$fumehood_folder/sourced.sh" || return
eval "unconfined_$(declare -f define_program)"
eval "unconfined_$(declare -f handle_task_start)"

# This runs before the launcher loads the panel's variables, so none of those can turn the sandbox off.
define_program() {
  unconfined_define_program "$@"
  if [[ ${QL_DISABLE_SANDBOX:-} == true ]]; then
    # Only from here on does output reach the task's log.
    handle_task_start() {
      unconfined_handle_task_start "$@"
      echo "fumehood: warning: QL_DISABLE_SANDBOX=true, so this task runs without a sandbox"
    }
    return
  fi
  local external="$BASH $fumehood_folder/program.sh"
  case $which_program in
  .) which_program="fumehood_in_shell ." ;;
  # `timeout` cannot run a function.
  "") [[ ${timeoutCmd:-} ]] && which_program=$external || which_program=fumehood_in_shell ;;
  *) which_program="$external $which_program" ;;
  esac
}
