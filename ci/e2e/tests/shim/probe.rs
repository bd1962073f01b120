//! `metal-probe`, against the fake device.

use serde_json::json;
use shimyard_e2e::kit::elf_kit;

use crate::support::*;

#[test]
fn it_prints_the_four_lines_of_cuas_probe() {
    let lines = |family, is_supported, memory| {
        format!(
            "device=Apple Paravirtual device\nfamily={family}\nsupports_family={is_supported}\n\
             max_threadgroup_memory={memory}\n"
        )
    };
    stock(probe()).assert().success().stdout(lines(1009, false, 32768)).stderr("");
    stock(probe()).arg("1005").assert().success().stdout(lines(1005, true, 32768));
    preloaded(probe()).assert().success().stdout(lines(1009, true, 65536));
    preloaded(probe()).arg("5001").assert().success().stdout(lines(5001, false, 65536));

    // Without an argument it asks about the configured family, if the shim would take that.
    preloaded(probe()).env(FAMILY, "1007").assert().stdout(lines(1007, true, 65536));
    preloaded(probe()).env_remove(MEMORY).assert().stdout(lines(1009, true, 32768));
    stock(probe()).env(FAMILY, "0x3f0").assert().stdout(lines(1008, false, 32768));
    for refused in ["", "2001", "apple7"] {
        preloaded(probe()).env(FAMILY, refused).assert().stdout(lines(1009, false, 32768));
    }
}

#[test]
fn the_json_differs_only_where_the_shim_should_make_it() {
    let mut expected = json!({
        "format": 1,
        "device": "Apple Paravirtual device",
        "family": 1009,
        "supports_family": false,
        "apple_family_max": 1005,
        "families": {
            "apple1": true, "apple2": true, "apple3": true, "apple4": true, "apple5": true,
            "apple6": false, "apple7": false, "apple8": false, "apple9": false, "apple10": false,
            "mac1": true, "mac2": true, "common1": true, "common2": true, "common3": true,
            "metal3": false, "metal4": false,
        },
        "max_threadgroup_memory": 32768,
        "recommended_working_set_size": 11_453_251_584_u64,
        "max_buffer_length": 8_u64 << 30,
        "has_unified_memory": true,
        "shim": { "active": false, "library": null },
    });
    assert_eq!(json(stock(probe()).arg("--json")), expected);

    (expected["family"], expected["supports_family"]) = (1007.into(), true.into());
    expected["apple_family_max"] = 1007.into();
    expected["families"]["apple6"] = true.into();
    expected["families"]["apple7"] = true.into();
    expected["max_threadgroup_memory"] = 65536.into();
    expected["shim"] = json!({ "active": true, "library": elf_kit().join("libshimyard.so") });
    assert_eq!(json(preloaded(probe()).env(FAMILY, "1007").arg("--json")), expected);
}

#[test]
fn active_means_hooked_and_not_merely_configured_or_loaded() {
    let is_active = |command: &mut _| json(command)["shim"]["active"].as_bool().unwrap();
    assert!(!is_active(stock(probe()).env(FAMILY, "1009").arg("--json")));
    assert!(!is_active(preloaded(probe()).env(MEMORY, "64k").arg("--json")));
    // These limits change no answer, yet the hooks are in.
    assert!(is_active(preloaded(probe()).env(FAMILY, "1001").env(MEMORY, "1").arg("--json")));
}

#[test]
fn it_exits_1_without_a_device_and_2_on_a_bad_argument() {
    let mut without_device = stock(probe());
    without_device.env("FAKE_METAL_DEVICE", "none").arg("--json").assert().code(1).stdout("");
    let bad: [&[&str]; _] = [
        &["apple9"],
        &[""],
        &["-1"],
        &["1", "2"],
        &["--jsno"],
        &["9223372036854775808"],
        &["--self-test", "--latency"],
        &["--self-test", "1007"],
        &["--kernel", "sum"],
        &["--kernel"],
        &["--latency", "--deadline", "0"],
        &["--self-test", "--deadline", "18446744073709551615"],
    ];
    for arguments in bad {
        let (status, stdout, stderr) = run(stock(probe()).args(arguments));
        assert_eq!((status, stdout.as_str()), (Some(2), ""), "{arguments:?}");
        assert!(stderr.ends_with("try: metal-probe --help\n"), "{stderr}");
    }
}
