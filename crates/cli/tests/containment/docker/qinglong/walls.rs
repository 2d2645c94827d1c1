//! What a task cannot reach.

use super::on_a_panel;

#[test]
fn no_language_can_write_the_hook_and_each_can_do_its_work() {
    let line = r#"all() {
            task a.js 'const fs = require("fs"); fs.writeFileSync("out.js", ""); console.log(require("tiny"), process.env.ACCOUNT)
                try { fs.appendFileSync("../../config/task_after.sh", "j") } catch (error) { console.log(error.code) }'
            task a.py 'open("../../log/out.py", "w")
try: open("../../config/task_after.sh", "a").write("p")
except PermissionError: print("PermissionError")'
            task a.sh 'touch ../../{repo,raw}/a $QL_DIR/.tmp/a /tmp/a && { printf s >>../../config/task_after.sh || echo refused; }'
            echo "[$(cat ql/data/config/task_after.sh)]"
        }
        all; QL_DISABLE_SANDBOX=true all | grep -v ^dependency"#;
    on_a_panel(line, |ran| {
        let warning =
            "fumehood: warning: QL_DISABLE_SANDBOX=true, so this task runs without a sandbox\n";
        assert_eq!(
            ran.ok(),
            format!(
                "dependency mine\nEACCES\nPermissionError\nrefused\n[]\n{}[jps]",
                warning.repeat(3)
            )
        );
        assert_eq!(
            ran.stderr
                .matches("ql/data/config/task_after.sh\n  rule: ")
                .count(),
            3,
            "{ran:#?}"
        );
        assert_eq!(
            ran.stderr
                .matches("task_after.sh, which lets a script take over")
                .count(),
            3,
            "{ran:#?}"
        );
    });
}

#[test]
fn no_kind_of_change_reaches_the_panel_nor_a_read_its_keys() {
    let line = r#"python3 -m http.server -b 127.0.0.1 -d ql 5700 2>/dev/null >&2 &
        until curl -so /dev/null localhost:5700; do sleep 0.1; done
        echo 'export QL_DISABLE_SANDBOX=true' >ql/shell/preload/env.sh
        attempts='try() { "$@" >/dev/null 2>&1 && printf + || printf -; }
            for folder in $QL_DIR/{back,src,shell,sample,node_modules,data/config,data/db}; do
                try tee -a $folder/kept; try chmod 600 $folder/kept; try mkdir $folder/new; try ln -f $folder/kept link
                try ln -sf $folder/kept ../../log/next.log; try mv $folder/kept $folder/moved; try rm $folder/moved
            done </dev/null
            try cat $QL_DIR/.env; try cat ../../db/database.sqlite; try cat ../../config/token.json; try cat ../../config/grpc/client.key
            try printenv JWT_SECRET; try curl -f localhost:5700/.env; try mkdir $QL_DIR/.tmp/qinglong-master; try mv ../links ../../log; echo'
        mkdir ql/data/scripts/links; ln -s ../../config/task_after.sh ql/data/scripts/links/next.log
        task a.sh "$attempts"; QL_DISABLE_SANDBOX=true task a.sh "$attempts" | tail -1"#;
    on_a_panel(line, |ran| {
        assert_eq!(ran.ok(), format!("{}\n{}", "-".repeat(57), "+".repeat(57)));
    });
}

#[test]
fn the_operator_can_narrow_and_widen_it() {
    let line = r#"mkdir extra; top=$PWD
        writes() {
            printf '%s\n' 'version = 1' "$@" >ql/data/config/fumehood.toml
            task a.sh "for place in . ../other $top/extra; do touch \$place/a && printf + || printf -; done
                grep -q decoy ../../config/token.json && echo ' token' || echo" 2>/dev/null
        }
        writes 'extends = "qinglong"'
        writes 'extends = "qinglong-strict"'
        writes 'extends = "qinglong"' '[files]' "write = ['$top/extra']" "protect = ['$QL_DIR/data/scripts/other']" "hide = ['!$QL_DIR/data/config/token.json']"
        rm ql/data/fumehood/hook.sh; task a.sh 'echo ran' 2>/dev/null; echo $?"#;
    on_a_panel(line, |ran| assert_eq!(ran.ok(), "++-\n+--\n+-+ token\n1"));
}

#[test]
fn a_shell_script_gets_no_token_and_changes_nothing_in_the_launcher() {
    let line = r#"echo 'copy=$(cut -d\" -f4 $file_auth_token)' >ql/data/config/task_before.sh
        export task_after='echo "[$planted]"; make_dir /'
        script='{ set; cat /proc/$$/environ; } | grep -aqs decoy && echo key; planted=yes; make_dir() { echo replaced; }'
        task a.sh "$script"; QL_DISABLE_SANDBOX=true task a.sh "$script" | tail -3"#;
    on_a_panel(line, |ran| assert_eq!(ran.ok(), "[]\nkey\n[yes]\nreplaced"));
}

#[test]
fn a_tasks_folder_opens_nothing_of_the_panel_nor_what_a_link_leads_to() {
    let line = r#"mkdir -p elsewhere home/.ssh; export HOME=$PWD/home; ln -s $PWD/elsewhere ql/data/scripts/link
        try() {
            for folder in $QL_DIR{,/data,/data/db,/data/config,/data/fumehood,/shell} /etc /bin $HOME{,/.ssh} link $PWD/elsewhere; do
                work_dir=$folder launch sh -c 'touch new && echo wrote' | grep -q wrote && printf + || printf -
            done; echo
        }
        try; QL_DISABLE_SANDBOX=true try"#;
    on_a_panel(line, |ran| {
        assert_eq!(ran.ok(), "-----------+\n++++++++++++");
        assert!(
            ran.stderr.contains("under [files] in config/fumehood.toml"),
            "{ran:#?}"
        );
    });
}
