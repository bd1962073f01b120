//! `kind = "command"`, on the host arm. The `engines` suite runs it in guests.

use crate::*;

const SAMPLE: &str = r#"echo '{"test": "encode", "value": 41.5, "unit": "images/s"}'"#;

#[test]
fn a_command_needs_no_model_and_gives_a_row_for_each_test() {
    let desk = Desk::new();
    let script = r#"echo starting "$@"
for value in $(seq "$SHIMYARD_REPEATS"); do
  echo "{\"test\": \"encode\", \"value\": $value, \"unit\": \"images/s\"}"
done
echo '{"test": "first-token", "value": 0.21, "unit": "s", "lower_is_better": true}'
echo '{"check": "embedding", "values": [0.12, -0.5], "expected": [0.12, -0.5004]}'"#;
    desk.workload(script, "repeats = 3\ntolerance = 1e-3");
    let run = desk.run("bench m.toml --out b --json").success();
    assert_eq!(run.column("test"), ["encode", "first-token"]);
    assert_eq!(run.column("median"), [2.0, 0.21]);
    assert_eq!(run.column("correctness"), ["correct"; 2]);
    desk.run("evidence verify b").success();
    assert!(!desk.read("b/manifest.json").contains("a desk"));
    assert_has(&desk.run("bench m.toml --plan").success().out(), "plus what the commands take");

    desk.workload(script, "");
    assert_eq!(desk.run("bench m.toml --json").code(1).column("status"), ["wrong"; 2]);
}

#[test]
fn the_gate_catches_a_check_that_goes_wrong_after_the_first_round() {
    let desk = Desk::new();
    // The third and later processes get it wrong, and the third is the second run's second.
    let check = r#"mkdir -p "$HOME"; echo >>"$HOME/runs"; runs=$(wc -l <"$HOME/runs")
value=$((runs < 3 ? 1 : 9))
echo "{\"check\": \"c\", \"values\": [$value]}""#;
    desk.workload(&format!("{SAMPLE}\n{check}"), "");
    desk.run("bench m.toml --rounds 1 --out old").success();
    desk.run("bench m.toml --rounds 2 --out new").success();
    let compared = desk.run("evidence compare old new").code(1).out();
    assert_has(&compared, "its value 1 went from 1.0 to 9.0");
}

#[test]
fn a_command_that_prints_no_sample_is_timed_as_a_whole() {
    let desk = Desk::new();
    desk.workload("sleep 0.3", "");
    let run = desk.run("bench m.toml --json").success();
    assert_eq!(
        (run.column("unit"), run.column("lower_is_better")),
        (vec!["s".into()], vec![true.into()])
    );
    assert!(run.column("min")[0].as_f64() >= Some(0.3));
}

#[test]
fn the_clock_stops_at_the_exit_though_a_child_holds_the_output_open() {
    let desk = Desk::new();
    desk.workload("sleep 600 &", "");
    let start = std::time::Instant::now();
    let run = desk.run("bench m.toml --rounds 1 --json").success();
    // The child is given 2 s to finish its output. A slow machine only adds to this difference.
    let untimed = start.elapsed().as_secs_f64() - run.column("min")[0].as_f64().unwrap();
    assert!(untimed >= 2.0, "{untimed}");
}

#[test]
fn a_faulty_command_fails_its_cell_and_the_line_is_named() {
    let line = |fields: &str| format!(r#"{SAMPLE}; echo '{{"test": "encode", {fields}}}'"#);
    let [stall, limit] =
        ["stall_limit", "time_limit"].map(|key| format!("{key} = '{LIMIT_SECONDS}s'\n"));
    for (script, top, rest, reasons) in [
        (line(r#""value": "fast", "unit": "images/s""#), "", "", &["line 2"][..]),
        (line(r#""value": 1, "unit": "ms""#), "", "", &["line 2", "unit"]),
        (line(r#""value": NaN, "unit": "images/s""#), "", "", &["line 2"]),
        (format!("{SAMPLE}; exit 3"), "", "", &["exited with status 3"]),
        ("echo loading weights; sleep 600".into(), &stall, "", &["no progress", "loading weights"]),
        ("while echo waiting; do sleep 0.2; done".into(), "", &limit, &["deadline", "waiting"]),
    ] {
        let desk = Desk::new();
        let good = "[engines.good]\nkind = 'command'\npath = 'workload'\ncommand = ['true']";
        desk.workload(&script, &format!("{rest}\n{good}"));
        desk.write("m.toml", &format!("{top}{}", desk.read("m.toml")));
        let run = desk.run("bench m.toml --out b --json").code(1);
        assert_eq!(run.column("status"), ["failed", "ok"], "{script}");
        for reason in reasons {
            assert_has(run.column("reason")[0].as_str().unwrap(), reason);
        }
        desk.run("evidence verify b").success();
    }
}

#[test]
fn each_process_gets_a_fresh_copy_and_leaves_nothing_running() {
    let desk = Desk::new();
    let script = r#"[ ! -e cache ] && [ ! -e .git ] && [ -L link ] || exit 9
mkdir cache; echo changed >data; chmod a-w .
sleep 600 >/dev/null 2>&1 & echo $! >"$HOME/server""#;
    desk.workload(script, "");
    desk.write("workload/data", "mine");
    desk.write("workload/.git/config", "token");
    fs_err::os::unix::fs::symlink("data", desk.path("workload/link")).unwrap();
    fs_err::create_dir(desk.path("home")).unwrap();
    desk.run("bench m.toml").success();
    assert_eq!(desk.read("workload/data"), "mine");
    desk.assert_ends("home/server");
}

#[test]
fn a_run_inside_its_own_folder_can_be_resumed_until_the_workload_changes() {
    let desk = Desk::new();
    desk.write("home/calls", "");
    desk.workload(
        r#"echo >>"$HOME/calls"; [ "$(wc -l <"$HOME/calls")" != 2 ] || kill -9 $PPID"#,
        "",
    );
    desk.run("bench m.toml --out workload/b").interrupted();
    desk.run("bench m.toml --out workload/other").success();
    desk.write("workload/new", "");
    assert_has(&desk.run("bench --resume workload/b").code(2).err(), "an engine or a model has");
    fs_err::remove_file(desk.path("workload/new")).unwrap();
    desk.run("bench --resume workload/b").success();
}

#[test]
fn a_command_gets_its_tools_its_model_and_its_arms_arguments() {
    let desk = Desk::new();
    desk.write_program("kept/bin/helper", "#!/bin/sh\necho from the tool");
    let script =
        r#"echo "$(helper), $(cat "$SHIMYARD_MODEL"), $SHIMYARD_ARM, $SHIMYARD_THREADS, $*""#;
    let rest = "threads = 1\ntools.kept.linux.path = 'kept'\n\
                [models.tiny]\npath = 'tiny.gguf'\nengines = ['mine']\n\
                [arms.host]\nargs = ['--size', 'a $b']";
    desk.workload(script, rest);
    desk.run("bench m.toml --out b").success();
    let manifest = desk.json("b/manifest.json");
    assert_eq!(manifest["cells"][0]["id"], "mine/tiny");
    assert_eq!(
        desk.read(&format!("b/{}", processes(&manifest, "speed")[0]["stdout"].as_str().unwrap())),
        "from the tool, GGUF weights, host, 1, --fast --size a $b\n"
    );
    let inputs = manifest["inputs"].as_array().unwrap().iter().map(|input| &input["name"]);
    assert_eq!(Vec::from_iter(inputs), ["command", "kept", "tiny.gguf"]);
}

#[test]
fn two_commands_pair_and_a_shorter_time_is_a_gain() {
    let desk = Desk::new();
    let script = r#"echo "{\"test\": \"load\", \"value\": ${2:-4}, \"unit\": \"s\", \"lower_is_better\": true}""#;
    let rest = "[engines.next]\nkind = 'command'\npath = 'workload'\ncommand = ['./run.sh', '', '1']\n\
                [arms.host]\nengines = ['mine']\n\
                [arms.new]\nkind = 'host'\nengines = ['next']\nbaseline = 'host'";
    desk.workload(script, rest);
    let ratios = desk.run("bench m.toml --json").success().column("speedup");
    assert_eq!(ratios.last().unwrap()["value"], 4.0);
}

#[test]
fn a_wrong_command_is_refused_with_its_cause() {
    let desk = Desk::new();
    desk.write("workload/plain.sh", "#!/bin/sh\n");
    desk.write_program("workload/windows.sh", "#!/bin/sh\r\ntrue\r\n");
    desk.write_program("outside.sh", "#!/bin/sh\n");
    fs_err::create_dir(desk.path("home")).unwrap();
    let (path, command) = ("path = 'workload'", "command = ['./run.sh', '--fast']");
    for (from, to, cause) in [
        (command, "", "it has no `command`"),
        (command, "command = []", "it has no `command`"),
        (command, "command = './run.sh --fast'", "a command is a list of strings"),
        (command, "command = ['./run.sh --fast']", "one string for each argument"),
        (command, "command = ['./plain.sh']", "is not executable"),
        (command, "command = ['./windows.sh']", "has Windows line endings"),
        (command, "command = ['../outside.sh']", "is outside `path`"),
        (path, "", "it has no `path`"),
        (path, "path = 'absent'", "there is no folder "),
        (path, "path = '~'", "holds your home folder"),
        (path, "linux.path = 'workload'", "a command engine takes no `linux`"),
        ("#", "tests = [{ prompt = 1 }]", "a command names its own tests"),
        ("#", "tolerance = -1", "a tolerance is zero or a number above it"),
        ("#", "time_limit = '0s'", "`time_limit` is out of range"),
        ("#", "score_args = ['x']", "takes no `score_args`"),
        ("#", "tools.unheard-of = {}", "gives no build of unheard-of"),
        ("#", "[models.tiny]\npath = 'tiny.gguf'", "a model that names it in `engines`"),
    ] {
        desk.workload("true", "#");
        desk.edit("m.toml", from, to);
        assert_has(&desk.refusal("bench m.toml"), cause);
    }
}

#[test]
fn an_inherited_switch_of_a_commands_goes_to_the_arms_and_an_address_does_not() {
    let desk = Desk::new();
    desk.workload("true", "");
    let mut bench = desk.command("bench m.toml --out b");
    bench.env("OLLAMA_FLASH_ATTENTION", "1").env("OLLAMA_HOST", "127.0.0.1:1").assert().success();
    let variables = &desk.json("b/manifest.json")["arms"][0]["variables"];
    assert_eq!(*variables, serde_json::json!({ "OLLAMA_FLASH_ATTENTION": "1" }));
}
