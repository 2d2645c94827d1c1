- id: fumehood-audit
  name: fumehood audit
  description: Check dev containers and agent sandboxes for leaks. Needs fumehood on the PATH.
  entry: fumehood audit
  language: system
  # A finding may span files, so any change to one of these audits the whole project.
  pass_filenames: false
  files: (?i)(devcontainer|dockerfile|containerfile|compose.*\.ya?ml$|\.sh$|\.env|\.gitignore$|\.vscode/settings\.json$|\.fumehood-audit\.toml$)
