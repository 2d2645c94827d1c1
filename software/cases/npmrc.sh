# npm obeys a project's untracked `.npmrc` that holds no secret.
# needs: node npm
# quick: yes

# --- host
echo '{"name": "app", "version": "1.0.0"}' >package.json
echo save-exact=true >.npmrc
# --- run
npm --offline --no-update-notifier config get save-exact
