# shellcheck shell=bash
# Sourced inside the sandbox. Runs the code that confine.sh sent in.

# After a fatal error in a start-up file, bash would go on to run its script a second time.
if [[ ${BASH_ENV:-} == "${BASH_SOURCE[0]}" ]]; then
  unset BASH_ENV
  exec "$BASH" "${BASH_SOURCE[0]}"
fi

fumehood_code=
for ((fumehood_part = 0; ; fumehood_part++)); do
  fumehood_name=FUMEHOOD_RESUME_$fumehood_part
  [[ ${!fumehood_name:-} ]] || break
  fumehood_code+=${!fumehood_name}
  # The panel's preload copies changed variables to the script, but misses removed ones.
  export "$fumehood_name="
done
eval "$fumehood_code"
