# shellcheck shell=bash disable=SC2154
# Usage: bash program.sh PROGRAM [ARG...]
# Runs a program in the sandbox.
#
# For Python and JavaScript, the panel's preload runs task_before from within the interpreter. This
# runs it first, outside the sandbox, and has the preload replay its output, variables and status.

# shellcheck source=confine.sh
. "${0%/*}/confine.sh"

# Runs the hooks as the preload would. Descriptor 3 gets code that sets what they changed.
fumehood_run_hooks() {
  local fumehood_name
  local -A fumehood_old
  # shellcheck source=/dev/null
  . "$file_env"
  if [[ $1 == python* ]]; then
    export PYTHONPATH=${PREV_PYTHONPATH:-}
  else
    export NODE_OPTIONS=${PREV_NODE_OPTIONS:-}
    [[ $2 == /* ]] || set -- "$1" "$(pwd -P)/${2#./}"
  fi
  for fumehood_name in $(compgen -e); do fumehood_old[$fumehood_name]=${!fumehood_name}; done
  # shellcheck source=/dev/null
  { . "$file_task_before" "${2#"$dir_scripts"/}" && set -- && eval "${task_before:-}"; } 3>&- || return
  local IFS=$'\n'
  for fumehood_name in $(compgen -e); do
    [[ ${fumehood_old[$fumehood_name]+set} && ${fumehood_old[$fumehood_name]} == "${!fumehood_name}" ]] ||
      printf 'export %s=%q\n' "$fumehood_name" "${!fumehood_name}" >&3
  done
}

fumehood_record() {
  local output
  printf 'export file_task_before=%q\n' "$file_task_before"
  [[ -z ${task_before:-} ]] || printf 'export task_before=%q\n' "$task_before"
  # The status comes last, which also keeps the output's final newlines.
  { output=$( (fumehood_run_hooks "$@"); echo ":$?"); } 3>&1
  printf 'printf %%s %q\nreturn %d\n' "${output%:*}" "${output##*:}"
}

if [[ ${NODE_OPTIONS:-} != "-r ${file_preload_js:-} "* && ${PYTHONPATH:-} != "${dir_preload:-/}:"* ]]; then
  fumehood_confine '' -- "$@"
fi
fumehood_replay=$(fumehood_record "$@")
file_task_before=$fumehood_folder/resume.sh
[[ -z ${task_before:-} ]] || task_before=:
fumehood_confine "$fumehood_replay" -- "$@"
