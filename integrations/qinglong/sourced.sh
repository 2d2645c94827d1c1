# shellcheck shell=bash disable=SC2154
# The launcher would source a shell script into itself. This sources it into a copy of the
# launcher's shell that is inside the sandbox. Nothing but how it ended comes back.

# Prints code that rebuilds this shell, less its keys. Exported variables get in by themselves.
fumehood_describe_shell() {
  local fumehood_name fumehood_token=
  [[ ! -r ${file_auth_token:-} ]] || fumehood_token=$(<"$file_auth_token")
  echo "shopt -s ${BASHOPTS//:/ } 2>/dev/null"
  declare -f
  alias -p
  while read -r fumehood_name; do
    case $fumehood_name in
    fumehood_* | __ql_* | JWT_SECRET | HOME | PWD | OLDPWD | TMPDIR) continue ;;
    _ | BASH* | COMP_* | DIRSTACK | EPOCH* | EUID | FUNCNAME | GROUPS | HISTCMD | LINENO) continue ;;
    PIPESTATUS | PPID | RANDOM | SHELLOPTS | SRANDOM | UID) continue ;;
    esac
    local fumehood_value=${!fumehood_name:-}
    # The launcher holds the panel's token, under a name that has changed between versions.
    [[ ${#fumehood_value} -lt 16 || $fumehood_token != *"\"$fumehood_value\""* ]] || continue
    [[ ${!fumehood_name@a} == x ]] || declare -p "$fumehood_name"
  done < <(compgen -v)
  printf 'BASH_ARGV0=%q\n' "$0"
  [[ -z ${BASH_ENV:-} ]] || declare -p BASH_ENV
}

# Prints the arguments of the launcher's function, which a script sees if it is given none.
fumehood_inherited_arguments() {
  set -- "${task_shell_params[@]}"
  local IFS=' '
  case "$1 ${2:-}" in
  *.sh\ conc | *.sh\ desi) printf '%q ' "$1" "${3:-}" "$*" ;;
  *.sh\ *) printf '%q ' "${@:1:2}" ;;
  *) printf '%q ' "${@:2}" ;;
  esac
}

# Usage: fumehood_in_shell COMMAND [ARG...]
fumehood_in_shell() {
  [[ $(type -t -- "$1") =~ builtin|function ]] || { (fumehood_confine '' -- "$@"); return; }
  local fumehood_options=$SHELLOPTS fumehood_status=0 fumehood_file fumehood_progress fumehood_seen fumehood_code
  fumehood_file=$(mktemp /tmp/fumehood-task.XXXXXX) && exec {fumehood_progress}<"$fumehood_file" || return 125
  # The sandbox's user may be the scripts' owner.
  chmod 622 "$fumehood_file"
  fumehood_code=$(
    set +ex
    printf 'exec {fumehood_progress}>%q; rm -f %q 2>/dev/null\n' "$fumehood_file" "$fumehood_file"
    fumehood_describe_shell
    # In a function, as in the launcher, a script may use `local`.
    echo "fumehood_task() { set -o ${fumehood_options//:/ -o }; $(printf '%q ' "$@"); }"
    # shellcheck disable=SC2016
    printf '%s\n' 'printf a >&$fumehood_progress' "fumehood_task $(fumehood_inherited_arguments)" \
      '{ fumehood_status=$?; set +x; } 2>/dev/null; printf b >&$fumehood_progress; exit $fumehood_status'
  )
  # bash never gets as far as its script, which is named so that a policy's `scan` finds it.
  [[ $1 != . && $1 != source ]] || shift
  (fumehood_confine "$fumehood_code" --env "BASH_ENV=$fumehood_folder/resume.sh" -- bash "$@") || fumehood_status=$?
  read -r -n 2 -u "$fumehood_progress" fumehood_seen || :
  exec {fumehood_progress}<&-
  rm -f "$fumehood_file"
  # A script that began and did not return has called `exit`, which ends the launcher.
  [[ $fumehood_seen != a ]] || exit "$fumehood_status"
  return "$fumehood_status"
}
