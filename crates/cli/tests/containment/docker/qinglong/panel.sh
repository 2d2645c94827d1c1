# Lays out a replica of a Qinglong panel in ./ql, installs the integration, and defines `task`.
set -e
export QL_DIR=$PWD/ql JWT_SECRET=decoy ACCOUNT=mine
mkdir -p ql/{back,src,shell,sample,node_modules,.tmp} ql/data/{config/grpc,db,scripts/own,scripts/other,log,repo,raw,deps}
for file in {back,src,shell,sample,node_modules,data/config,data/db}/kept data/config/{task_after.sh,config.sh}; do : >ql/$file; done
for file in .env data/db/database.sqlite data/config/{token.json,grpc/client.key}; do echo decoy >ql/$file; done
echo 'module.exports = "dependency"' >ql/node_modules/tiny.js

cat >ql/shell/task.sh <<'LAUNCHER'
define_program() {
  case $1 in *.js) which_program=node ;; *.py) which_program=python3 ;; *.sh) which_program=. ;; *) which_program= ;; esac
}
handle_task_start() { :; }
. $QL_DIR/data/config/config.sh
define_program "$@"
handle_task_start
[ ! -e $QL_DIR/shell/env.sh ] || . $QL_DIR/shell/env.sh
cd $QL_DIR/data/scripts/own
$which_program "$@"
LAUNCHER
for _ in first again; do sh integration/install.sh ql/data /bin/fumehood >/dev/null; done

# Usage: task NAME CODE
task() {
  echo "$2" >ql/data/scripts/own/$1
  bash ql/shell/task.sh $1
}
set +e
