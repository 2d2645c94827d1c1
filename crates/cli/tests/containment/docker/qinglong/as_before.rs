//! A task gives the same result as on a panel without the integration.

use super::on_a_panel;

/// Runs `line` confined, and then with the integration taken out.
fn gives(line: &str, expected: &str) {
    let twice = format!(
        "both() (\n{line}\n)\nboth 2>&1; echo ---; : >ql/data/config/config.sh; both 2>&1; ls -A /tmp"
    );
    on_a_panel(&twice, |ran| {
        assert_eq!(ran.ok(), format!("{expected}\n---\n{expected}"));
    });
}

#[test]
fn a_shell_script_is_sourced_and_ends_as_it_says() {
    let line = r#"export task_after='echo after $_task_exit_code'
        task a.sh 'local word=one; echo $word; return 3; echo too far'
        task a.sh '[[ $0 == "$BASH_SOURCE" ]] || echo "sourced by ${0##*/}"; false'
        task a.sh 'echo two; exit 4'; echo status $?
        task a.sh 'echo once; set -u; : $absent' 2>/dev/null
        task a.sh 'exec echo three'
        echo four | task a.sh 'read -r word; echo $word'"#;
    gives(
        line,
        "one\nafter 3\nsourced by task.sh\nafter 1\ntwo\nstatus 4\nonce\nthree\nfour\nafter 0",
    );
}

#[test]
fn a_shell_script_has_the_launchers_variables_functions_and_arguments() {
    let line = r#"printf '%s\n' 'plain="a b"; list=(x "y z"); declare -gA map=([k]=v)' 'big=$(printf %200000s)' >>ql/data/config/config.sh
        echo 'greet() { echo "hello $1"; }; shopt -s extglob; set -o pipefail; umask 027' >ql/data/config/task_before.sh
        task_before='near=by' task a.sh 'greet "$plain"; echo "${list[1]} ${map[k]} ${#big} $near $COOKIE"
            make_dir made && echo @(made|other); false | true; echo $? $(umask) "[$BASH_ENV]"'
        task a.sh 'printf "[%s]" "$@"; echo' -- 'a  b' '' '$c'
        task a.sh 'echo "$@"' now
        launch greet you; launch cd .; launch -m 9 printenv COOKIE ACCOUNT | tail -1"#;
    gives(
        line,
        "hello a b\ny z v 200000 by a&b\nmade\n1 0027 []\n[a  b][][$c]\nown/a.sh now\nhello you\nmine",
    );
}

#[test]
fn task_before_runs_outside_for_every_language_and_its_variables_get_in() {
    let line = r#"echo 'export SEEN=$1' >ql/data/config/task_before.sh
        export task_before='echo before $COOKIE; export COOKIE=new; touch $QL_DIR/data/db/mark && export MARKED=yes'
        task a.py 'import os; print(*map(os.getenv, ["SEEN", "COOKIE", "MARKED"]), os.getenv("task_before")[:4])'
        task a.js 'const { SEEN, COOKIE, MARKED } = process.env; console.log(SEEN, COOKIE, MARKED)'
        task a.sh 'echo $SEEN $COOKIE $MARKED'
        task_before='export COOKIE=new; false' task a.py 'import os; print(os.getenv("COOKIE"))' | grep -o 'task before error\|^a&b'
        task_before='printf x >>$QL_DIR/count' task a.py ''; wc -c <ql/count; rm ql/count"#;
    gives(
        line,
        "before a&b\na.py new yes echo\nbefore a&b\nown/a.js new yes\nbefore a&b\nown/a.sh new yes\ntask before error\na&b\n1",
    );
}

#[test]
fn a_task_works_in_the_folder_that_it_names() {
    let line = r#"for folder in $PWD/elsewhere $QL_DIR/data/jobs; do
            mkdir -p $folder
            echo 'import os; open("out", "w"); print(os.path.basename(os.getcwd()))' >$folder/a.py
            echo 'touch out && echo ${PWD##*/}' >$folder/a.sh
            work_dir=$folder launch a.py; work_dir=$folder launch a.sh; launch $folder/a.py
        done
        work_dir=../jobs launch a.sh"#;
    gives(
        line,
        "elsewhere\nelsewhere\nelsewhere\njobs\njobs\njobs\njobs",
    );
}

#[test]
fn a_timeout_interrupts_the_script() {
    let line = r#"printf '%s\n' 'import time' 'try: time.sleep(30)' 'except KeyboardInterrupt: print("interrupted")' >ql/data/scripts/a.py
        task_after='echo $_task_exit_code' launch -m 5 a.py"#;
    gives(line, "interrupted\n124");
}
