# Lays out a Qinglong panel in ./ql around the launcher in ./shell, installs the integration, and defines `task`.
set -e
export QL_DIR=$PWD/ql JWT_SECRET=decoy ACCOUNT=mine real_time=true
mkdir -p ql/{back,src,sample,node_modules,.tmp} ql/data/{config/grpc,db,scripts/own,scripts/other,log,repo,raw,deps}
mv shell ql
for file in {back,src,shell,sample,node_modules,data/config,data/db}/kept data/config/{task_{before.{sh,js,py},after.sh},config.sh,crontab.list}; do : >ql/$file; done
for file in .env data/db/database.sqlite data/config/grpc/client.key; do echo decoy >ql/$file; done
echo '{"value":"decoy-token-of-the-panel","expiration":9999999999}' >ql/data/config/token.json
echo 'module.exports = "dependency"' >ql/node_modules/tiny.js

# What the panel's server would write, and what its image would have.
preload=ql/shell/preload
echo "export COOKIE='a&b'" >$preload/env.sh
echo "process.env.COOKIE = 'a&b'" >$preload/env.js
echo "import os; os.environ['COOKIE'] = 'a&b'" >$preload/env.py
echo 'send = None' >$preload/__ql_notify__.py
: >$preload/__ql_notify__.js
: >$preload/client.js
ln -s /usr/bin/bash /bin/bash
ln -s /usr/bin/mawk /bin/awk
for _ in first again; do sh integration/install.sh ql/data /bin/fumehood >/dev/null; done

# Runs the launcher, less its banners and blank lines.
launch() {
  bash ql/shell/task.sh "$@" | grep -av '^## \|^$\|^执行前置命令\|^执行后置命令'
  return "${PIPESTATUS[0]}"
}

# Usage: task NAME CODE [WORD...]
task() {
  echo "$2" >ql/data/scripts/own/$1
  launch own/$1 "${@:3}"
}
set +e
