//! `shimyard verify --installed`, on what `install.sh` and Homebrew write.
#![cfg(target_os = "linux")]

use assert_cmd::Command;
use shimyard_e2e::release::{Fixture, LINUX, MAC, VERSION};

use crate::fixture::{json, output, packed, refuses, shell, unpack, verify};

const INSTALL: &str = "sh dist/install.sh --from dist --signers key.pub --prefix local";

fn verify_at(release: &Fixture, path: &str) -> Command {
    let mut verify = verify(release);
    verify.args(["--installed", path]);
    verify
}

/// The archives that the copies at `path` match.
fn archives(release: &Fixture, path: &str) -> Vec<String> {
    let found = json(&output(verify_at(release, path).arg("--json")));
    let copies = found["installed"].as_array().unwrap().iter();
    copies.map(|copy| copy["archive"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn differs(release: &Fixture, path: &str, lines: &[&str]) {
    let assertion = verify_at(release, path).assert().code(1).stdout("");
    let said = String::from_utf8_lossy(&assertion.get_output().stderr);
    for line in lines {
        assert!(said.contains(line), "{line} is not in:\n{said}");
    }
}

#[test]
fn a_copy_from_the_installer_is_held_to_its_archive() {
    let release = packed();
    let [program, kit] = [format!("{VERSION}-{LINUX}"), format!("kit-{VERSION}")]
        .map(|name| format!("shimyard-{name}.tar.gz"));
    shell(&release, &format!("{INSTALL}; rm dist/*-evidence-* dist/*{MAC}*"));
    shell(&release, "touch local/lib/shimyard/kit/.DS_Store");
    for path in ["local", "local/bin/shimyard", "local/lib/shimyard/kit"] {
        assert_eq!(archives(&release, path), [&*program], "{path}");
    }
    refuses(&mut verify_at(&release, "checkout"), 2, "found no installed shimyard");
    shell(&release, &format!("{INSTALL} --kit-only"));
    assert_eq!(archives(&release, "local/lib/shimyard"), [program.as_str(), kit.as_str()]);

    shell(
        &release,
        "cd local; ln -sf /bin/true bin/shimyard; cd lib/shimyard; echo >>kit/libshimyard.dylib
         cd program; rm kit/metal-probe bin/shimyard; mkfifo bin/shimyard; chmod -x kit/metal-unlock
         mkdir -p more/inside; touch kit/added.dylib; ln -sf ../LICENSE kit/LICENSE",
    );
    let lines = [
        "/libshimyard.dylib has changed",
        "/kit/metal-probe is missing",
        "/bin/shimyard is not a plain file",
        "/kit/LICENSE is not a plain file",
        "/kit/metal-unlock is not executable",
        "/more is not in the release",
        "/kit/added.dylib is not in the release",
        "local/bin/shimyard does not lead to",
    ];
    differs(&release, "local", &lines);

    shell(&release, &format!("rm dist/{program}"));
    refuses(&mut verify_at(&release, "local"), 2, "cannot check ");
    shell(
        &release,
        &format!("sed -i 's/\"{VERSION}\"/\"0.0.1\"/' local/lib/shimyard/kit/kit.json"),
    );
    refuses(&mut verify_at(&release, "local/lib/shimyard/kit"), 1, "holds shimyard 0.0.1, not");
}

#[test]
fn a_keg_laid_out_as_the_formula_says_is_held_to_the_macs_archive() {
    let (release, top) = (packed(), format!("shimyard-{VERSION}-{MAC}"));
    shell(&release, "rm dist/*-evidence-* dist/*-kit-*");
    unpack(&release, &top);
    let archive = format!("{top}.tar.gz");
    assert_eq!(archives(&release, &top), [&*archive]);
    let brew = format!(
        "mkdir -p keg/bin keg/libexec brew/bin; mv {top}/bin {top}/kit keg/libexec
         mv {top}/*LICENSE* keg; touch keg/INSTALL_RECEIPT.json; chmod a-x keg/libexec/kit/*.dylib
         ln -s ../libexec/bin/shimyard ../libexec/kit/metal-probe ../libexec/kit/metal-unlock keg/bin
         ln -s ../../keg/bin/shimyard brew/bin"
    );
    shell(&release, &brew);
    for path in ["keg", "brew", "brew/bin/shimyard"] {
        assert_eq!(archives(&release, path), [&*archive], "{path}");
    }
    assert!(
        output(&mut verify_at(&release, "keg")).contains(&format!("libexec matches {archive}"))
    );

    shell(&release, "cp linux brew/bin/metal-unlock");
    for path in ["brew", "brew/bin/shimyard"] {
        differs(&release, path, &["brew/bin/metal-unlock does not lead to"]);
    }

    shell(&release, "cd keg; echo >>libexec/bin/shimyard; rm LICENSE bin/metal-probe");
    let lines = [
        "libexec/bin/shimyard has changed",
        "keg/LICENSE is missing",
        "bin/metal-probe is missing",
    ];
    differs(&release, "keg", &lines);
}

#[test]
fn a_program_beside_a_lone_kit_is_said_to_be_unchecked_and_a_link_there_fails() {
    let release = packed();
    shell(&release, &format!("{INSTALL} --kit-only; rm dist/*-evidence-* dist/*{MAC}*"));
    verify_at(&release, "local").assert().success().stderr("");

    shell(&release, "mkdir -p local/bin; cp linux local/bin/shimyard");
    let passed = verify_at(&release, "local").assert().success();
    let said = String::from_utf8_lossy(&passed.get_output().stdout);
    let (_, unchecked) = said.split_once("Not checked").unwrap();
    assert!(unchecked.contains("local/bin/shimyard, which install.sh did not"), "{said}");
    shell(&release, "ln -s local/bin bin");
    for path in ["local/bin/shimyard", "bin/shimyard"] {
        refuses(&mut verify_at(&release, path), 2, "install.sh did not put there");
    }

    shell(&release, "ln -sf ../../linux local/bin/shimyard");
    differs(&release, "local", &["local/bin/shimyard does not lead to a program of this prefix"]);
}

/// A release, with its Mac's archive in `brew` as Homebrew lays it out.
fn brewed() -> Fixture {
    let (release, top) = (packed(), format!("shimyard-{VERSION}-{MAC}"));
    shell(&release, "rm dist/*-evidence-* dist/*-kit-* dist/*linux*");
    unpack(&release, &top);
    let brew = format!(
        "keg=Cellar/shimyard/1; mkdir -p brew/$keg/bin brew/$keg/libexec brew/bin brew/opt; cd brew
         mv ../{top}/bin ../{top}/kit $keg/libexec; mv ../{top}/*LICENSE* $keg
         ln -s ../$keg opt/shimyard
         for file in bin/shimyard kit/metal-probe kit/metal-unlock; do
             ln -s ../libexec/$file $keg/bin; ln -s ../$keg/bin/${{file#*/}} bin
         done"
    );
    shell(&release, &brew);
    release
}

#[test]
fn the_programs_in_homebrews_prefix_must_lead_to_the_keg() {
    let release = brewed();
    assert_eq!(archives(&release, "brew").len(), 1);
    shell(&release, "cd brew/bin; rm shimyard metal-unlock; cp ../../linux metal-unlock");
    shell(&release, "cp linux brew/bin/shimyard");
    let lines = ["brew/bin/metal-unlock does not lead to", "brew/bin/shimyard does not lead to"];
    for path in ["brew", "brew/opt/shimyard"] {
        differs(&release, path, &lines);
    }
    // As after `brew unlink`.
    shell(&release, "rm brew/bin/*");
    assert_eq!(archives(&release, "brew/opt/shimyard").len(), 1);
}

#[test]
fn naming_the_program_checks_the_installers_whole_prefix() {
    let release = packed();
    shell(&release, &format!("{INSTALL}; {INSTALL} --kit-only; rm dist/*-evidence-* dist/*{MAC}*"));
    shell(&release, "ln -s local/bin/shimyard alias; ln -s local/bin tools; ln -s local/bin bin");
    let names = ["local/bin/shimyard", "alias", "tools/shimyard", "bin/shimyard"];
    for path in [names[0], names[3]] {
        assert_eq!(archives(&release, path), archives(&release, "local"));
    }

    shell(&release, "echo >>local/lib/shimyard/kit/libshimyard.dylib");
    for path in names.into_iter().chain(["local/lib/shimyard/program/bin/shimyard"]) {
        differs(&release, path, &["/libshimyard.dylib has changed"]);
    }
    for change in ["ln -sf nowhere", "rm local/bin/shimyard; cp linux"] {
        shell(&release, &format!("{change} local/bin/shimyard"));
        for path in names {
            differs(&release, path, &["local/bin/shimyard does not lead to"]);
        }
    }
    shell(&release, "ln -s circle circle");
    refuses(&mut verify_at(&release, "circle"), 2, "found no installed shimyard");
}

#[test]
fn naming_a_program_checks_homebrews_whole_prefix() {
    let release = brewed();
    assert_eq!(archives(&release, "brew/bin/shimyard"), archives(&release, "brew"));
    shell(&release, "rm brew/bin/metal-unlock; cp linux brew/bin/metal-unlock");
    for path in ["bin/shimyard", "bin/metal-unlock", "opt/shimyard/bin/shimyard"] {
        differs(&release, &format!("brew/{path}"), &["brew/bin/metal-unlock does not lead to"]);
    }
}
