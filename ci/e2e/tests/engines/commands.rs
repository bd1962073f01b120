//! `kind = "command"` on all three arms.

use assert_cmd::assert::OutputAssertExt;

use crate::lab::Lab;
use crate::*;

const MATRIX: &str = "rounds = 1\n[engines.mine]\nkind = 'command'\npath = 'workload'\n\
                      command = ['./run.sh']\n";

fn receipts(lab: &Lab) -> Vec<Value> {
    let manifest = manifest(lab.folder.path());
    let all = manifest["processes"].as_array().unwrap().iter();
    all.filter(|process| process["purpose"] == "speed").map(|it| it["receipts"].clone()).collect()
}

#[test]
fn a_command_runs_on_every_arm_and_is_held_to_the_hosts_values() {
    let lab = Lab::new();
    lab.write_script("tool/helper", r#"[ -z "${LD_PRELOAD:-}" ] && echo 10 || echo 40"#);
    let script = r#"[ ! -e used ] || exit 9; : >used
echo "{\"test\": \"encode\", \"value\": $(helper), \"unit\": \"images/s\"}"
echo "{\"check\": \"embedding\", \"values\": [0.5, ${SECOND:-2}]}"
# What SIP does to a script. The launcher makes up for it, and the probe opens a Metal device.
unset LD_PRELOAD
[ "$SHIMYARD_ARM" = unlocked ] || exec "$SHIMYARD_LAUNCHER" true
exec "$SHIMYARD_LAUNCHER" "${SHIMYARD_LAUNCHER%/*}/metal-probe""#;
    lab.write_script("workload/run.sh", script);
    let arms = "tools.own.linux.path = 'tool'\n[arms.unlocked]\n\
                [arms.broken]\nkind = 'unlocked'\nenv.SECOND = '2.1'";

    let rows = results(&lab.run(&format!("{MATRIX}{arms}")).assert().code(1));
    assert_eq!(
        digest(&rows, &["arm", "status", "median"]),
        ["host ok 10.0", "stock ok 10.0", "unlocked ok 40.0", "broken wrong 40.0"]
    );
    assert_eq!(rows[2]["speedup"]["value"], 4.0);
    let active = r#"["active","loaded"] null"#;
    assert_eq!(
        digest(&receipts(&lab), &["states", "obstacle"]),
        ["[] null", "[] null", active, active]
    );
    assert!(!lab.folder.path().join("workload/used").exists());
    lab.world.assert_clean();
}

#[test]
fn a_command_without_a_sample_is_timed_from_its_very_start_on_every_arm() {
    let lab = Lab::new();
    lab.write_script("workload/run.sh", "sleep 0.3");
    let rows = results(&lab.run(MATRIX).assert().success());
    assert_eq!(digest(&rows, &["arm", "unit"]), ["host s", "stock s", "unlocked s"]);
    assert!(rows.iter().all(|row| row["min"].as_f64() >= Some(0.3)), "{rows:#?}");
}

#[test]
fn the_obstacle_is_recorded_when_no_receipt_is_active() {
    let lab = Lab::new();
    // Linux has no SIP, so the launcher is made to say what it would on a Mac.
    let sip = r#"[ "$*" != "--check -- ./run.sh" ] || [ ! -e ./run.sh ] || {
  echo "metal-unlock: error: ./run.sh starts with /bin/sh" >&2; exit 1; }"#;
    let kit = lab.kit_with_hook("metal-unlock", sip);
    lab.write_script("workload/run.sh", "true");
    lab.run(MATRIX).args(["--arms", "unlocked", "--kit"]).arg(kit).assert().success();
    let obstacle = receipts(&lab)[0]["obstacle"].to_string();
    assert!(obstacle.starts_with("\"./run.sh starts with /bin/sh. In a matrix, "), "{obstacle}");
}

#[test]
fn a_command_that_hangs_in_a_guest_fails_only_there() {
    let lab = Lab::new();
    lab.write_script(
        "workload/run.sh",
        r#"echo compiling; [ "$SHIMYARD_ARM" != stock ] || sleep 600"#,
    );
    // The sound arms are held to this limit too, so it must outlast a busy machine.
    let rows = results(&lab.run(&format!("stall_limit = '10s'\n{MATRIX}")).assert().code(1));
    assert_eq!(digest(&rows, &["status"]), ["ok", "failed", "ok"]);
    assert!(rows[1]["reason"].as_str().unwrap().contains("compiling"), "{}", rows[1]);
    assert_eq!(lab.world.calls_of("clone").len(), 1);
}
