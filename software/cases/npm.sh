# npm packs a library, installs the tarball and runs scripts.
# needs: node npm

# --- host
mkdir lib
echo '{"name": "twice", "version": "1.2.3", "bin": {"twice": "cli.js"}}' >lib/package.json
echo 'module.exports = n => 2 * n' >lib/index.js
printf '%s\n' '#!/usr/bin/env node' 'console.log(require("./index.js")(process.argv[2]))' >lib/cli.js
echo '{"name": "app", "version": "1.0.0", "scripts": {"pretest": "twice 4", "test": "node test.js"}}' >package.json
echo 'console.log(require("twice")(21))' >test.js
# --- run
export npm_config_offline=true npm_config_update_notifier=false
npm pack --silent ./lib
npm install --silent --no-audit ./twice-1.2.3.tgz
npm test --silent
node -p 'require("./package.json").dependencies'
