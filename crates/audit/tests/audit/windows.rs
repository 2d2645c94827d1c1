//! Launchers in PowerShell and in batch files.

use crate::project::{CREDENTIALS, HOST, Json, Project};

const IMAGE: &str = "FROM node:99\nRUN npm install -g @openai/codex@1\nUSER node\n";

fn launched(path: &str, script: impl AsRef<[u8]>) -> Json {
    let project = Project::new(&[("Dockerfile", IMAGE)]);
    project.write(path, script);
    project.json()
}

const POWERSHELL: &str = r#"param([string]$Folder = (Get-Location).Path, [switch]$Mighty)
<# docker run -it -v ~/.kube:/k box #>
$Cloud = Join-Path $env:USERPROFILE '.aws'
$engine = if (Get-Command podman) { 'podman' } else { 'docker' }
$options = @(
    'run', '-it',
    '-v', "$($Folder -replace '\\', '/'):/work"
)
if (Test-Path $cloud)
{
    $options += '-v', "${CLOUD}:/cloud:ro"
}
if ($Mighty) { $options += '--privileged' }
Write-Host "docker run -v $HOME\.ssh:/k box"
& $engine @options `
    -p 8080:80 box 2>$null | Out-Null
"#;

#[test]
fn powershell_is_followed_through_variables_arrays_and_branches() {
    let report = launched("box.ps1", POWERSHELL);
    assert_eq!(report.of("host-credentials"), ["high box.ps1:11"]);
    assert_eq!(report.of("writable-sandbox-config"), ["high box.ps1:7"]);
    assert_eq!(report.of("public-port").len(), 1);
    assert_eq!(report.of("launcher-option"), ["info box.ps1:13"]);
    assert!(report.of("privileged").is_empty());
    assert!(!report.verdicts().contains(&"no"));
}

#[test]
fn powershell_is_followed_through_functions_loops_and_lists() {
    let script = r#"function Get-Mount($From) {
    return @('-v', "${From}:/keys:ro")
}
function Start-Box {
    param([string]$Name = 'box')
    $list = [System.Collections.Generic.List[string]]::new()
    foreach ($key in 'GH_TOKEN', 'TERM') { $list.Add('-e'); $list.Add($key) }
    $mount = Get-Mount -From "$HOME\.ssh"
    docker.exe run -it $list $mount --mount type=bind,source=$PWD,target=/work $Name
}
try { Start-Box } catch { exit 1 }
"#;
    let report = launched("box.ps1", script);
    assert_eq!(report.of("host-credentials"), ["high box.ps1:2"]);
    assert_eq!(report.of("forwarded-secret"), ["high box.ps1:7"]);
    assert_eq!(report.verdict(HOST), "yes");
}

const BATCH: &str = r#"@echo off
rem docker run -it -v %USERPROFILE%\.kube:/k box
set "Cloud=%USERPROFILE%\.aws"
if not defined ENGINE set ENGINE=docker
if exist "%CLOUD%" (
  set MORE=-v %cloud%:/cloud:ro
) else (
  echo none
)
%ENGINE% run -it %MORE% ^
  -v "%CD%:/work" ^
  -v "D:\:/data" box %*
"#;

#[test]
fn a_batch_file_is_followed_through_variables_and_branches() {
    let report = launched("box.bat", BATCH);
    assert_eq!(report.of("host-credentials"), ["high box.bat:6"]);
    assert_eq!(report.of("writable-sandbox-config"), ["high box.bat:11"]);
    assert_eq!(report.of("broad-mount").len(), 1);
    assert!(!report.verdicts().contains(&"no"));
}

#[test]
fn a_script_as_windows_saves_it_reads_the_same() {
    for (path, script) in [("box.ps1", POWERSHELL), ("box.cmd", BATCH)] {
        let clean = launched(path, script);
        assert_eq!(clean.verdict(CREDENTIALS), "yes");
        let marked = format!("\u{feff}{}", script.replace('\n', "\r\n"));
        let wide = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [wide, marked.into_bytes()] {
            assert_eq!(
                launched(path, bytes).list("findings"),
                clean.list("findings")
            );
        }
    }
}

#[test]
fn a_command_after_syntax_that_never_closes_is_still_read() {
    let command = "\ndocker run -it -v ~/.ssh:/k:ro box\n";
    for piece in [
        "(",
        "{",
        "\"$(",
        "@(",
        "if ($a) {",
        "-not ",
        "$a = ",
        "<#",
        "é`",
    ] {
        let report = launched("box.ps1", piece.repeat(2001) + command);
        assert_eq!(report.verdict(CREDENTIALS), "yes", "{piece}");
    }
    for piece in ["if a==b ", "if exist a (\n", "%", ")\n", "\"é"] {
        let report = launched("box.bat", piece.repeat(2001) + command);
        assert_eq!(report.verdict(CREDENTIALS), "yes", "{piece}");
    }
}

#[test]
fn a_format_string_and_a_branch_on_one_line_are_followed() {
    let formatted = launched(
        "box.ps1",
        r#"docker run -it -v ("{1}\.aws:{0}:ro" -f '/a', $HOME) box"#,
    );
    assert_eq!(formatted.of("host-credentials"), ["high box.ps1:1"]);
    let script = "set A=b\nif %A%==a (set D=.cache) else (set D=.aws)\ndocker run -it -v %USERPROFILE%\\%D%:/a:ro box";
    assert_eq!(
        launched("box.bat", script).of("host-credentials"),
        ["high box.bat:3"]
    );
}

#[test]
fn a_windows_launcher_is_read_beside_a_compose_file() {
    let project = Project::new(&[
        ("Dockerfile", IMAGE),
        ("compose.yaml", "services:\n  cache:\n    image: redis:9\n"),
        ("box.ps1", POWERSHELL),
    ]);
    assert_eq!(project.json().of("host-credentials"), ["high box.ps1:11"]);
}

#[test]
fn break_leaves_a_switch_and_not_the_script() {
    let script = "switch ('a') { 'a' { $keys = \"$HOME/.aws\"; break } }\n\
                  docker run -it -v \"${keys}:/a:ro\" box";
    let report = launched("box.ps1", script);
    assert_eq!(report.of("host-credentials"), ["high box.ps1:2"]);
}

#[test]
fn a_batch_line_may_hold_several_commands_and_a_remark_opens_no_block() {
    for start in [
        "cd /d %~dp0 && set KEYS=%USERPROFILE%\\.aws\n\n\n",
        "if a==b (\nrem as follows (\n)\nset KEYS=%USERPROFILE%\\.aws",
    ] {
        let report = launched(
            "box.bat",
            format!("{start}\ndocker run -it -v %KEYS%:/a:ro box"),
        );
        assert_eq!(report.of("host-credentials"), ["high box.bat:5"], "{start}");
    }
}

#[test]
fn the_home_folder_is_known_in_its_other_forms() {
    for (path, script) in [
        (
            "box.ps1",
            "$k = [IO.Path]::Combine($HOME, '.aws')\ndocker run -it -v \"${k}:/a:ro\" box",
        ),
        (
            "box.bat",
            "set K=%HOMEDRIVE%%HOMEPATH%\\.aws\ndocker run -it -v %K%:/a:ro box",
        ),
    ] {
        assert_eq!(
            launched(path, script).of("host-credentials"),
            [format!("high {path}:2")]
        );
    }
}
