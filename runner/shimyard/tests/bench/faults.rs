use crate::*;

#[test]
fn a_faulty_engine_fails_its_cell_and_keeps_its_logs_while_the_others_go_on() {
    let stall_limit = format!("stall_limit = '{LIMIT_SECONDS}s'");
    let stalled = format!("made no progress for {LIMIT_SECONDS} s");
    let faults = [
        ("kill -SEGV $$", "killed by signal SEGV"),
        ("exit 3", "exited with status 3"),
        ("exit 0", "its output is unusable"),
        ("repeats=0", "sample"),
        ("repeats=2", "2 samples, not 3"),
        ("sleep 600", &stalled),
        // Each line is searched for results, so long ones reach the limit far sooner.
        ("yes $(printf %01000d 0)", "printing too much"),
    ];
    for (fault, reason) in faults {
        let desk = Desk::new();
        let script = format!("if [ $prompt = 8 ]; then echo last words >&2; {fault}; fi");
        desk.hook(if fault.starts_with("sleep") { &stall_limit } else { "" }, &script);
        let run = desk.run("bench m.toml --out b --json").code(1);
        assert_eq!(run.column("status"), ["failed", "ok"], "{fault}");
        assert_has(run.column("reason")[0].as_str().unwrap(), reason);

        let manifest = desk.json("b/manifest.json");
        let speed = processes(&manifest, "speed");
        assert_eq!(speed.len(), 3, "a failed cell is not tried again");
        assert_has(
            &desk.read(&format!("b/{}", speed[0]["stderr"].as_str().unwrap())),
            "last words",
        );
        desk.run("evidence verify b").success();
    }
}

#[test]
fn llama_runs_again_when_it_exits_before_its_last_lines_are_printed() {
    // The first `losses` runs that print anything keep only their first `lines`.
    let run = |program: &str, lines: u32, losses: u32| {
        let desk = Desk::new();
        desk.copy_in(&stand_in_engine(), "engine");
        let path = format!("engine/{program}");
        desk.write_program(&format!("{path}.whole"), &desk.read(&path));
        let script = format!(
            r#"#!/bin/sh
output=$("$0.whole" "$@")
[ -n "$output" ] || exit 0
echo >>"{runs}"
[ "$(wc -l <"{runs}")" -gt {losses} ] || output=$(echo "$output" | head -n {lines})
echo "$output""#,
            runs = desk.path("runs").display()
        );
        desk.write_program(&path, &script);
        desk.write(
            "m.toml",
            "rounds = 1\nrepeats = 2\ntests = [{ prompt = 4, concurrency = 2 }]\n\
             [engines.llama]\nkind = 'llama.cpp'\nlinux.path = 'engine'\n\
             [models.tiny]\npath = 'tiny.gguf'",
        );
        let status = desk.run("bench m.toml --out b --json").column("status")[0].clone();
        let runs = desk.read("runs").lines().count();
        (status, runs, desk.json("b/manifest.json")["processes"].as_array().unwrap().len())
    };
    for (program, lines) in
        [("llama-perplexity", 0), ("llama-perplexity", 3), ("llama-batched-bench", 2)]
    {
        let (status, runs, recorded) = run(program, lines, 0);
        assert_eq!(status, "ok");
        assert_eq!(run(program, lines, 2), (status, runs + 2, recorded), "{program}, {lines}");
    }
    let (status, runs, _) = run("llama-batched-bench", 2, 9);
    assert_eq!((status, runs), ("failed".into(), 3));
}
