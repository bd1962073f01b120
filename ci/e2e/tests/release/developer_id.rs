//! What `shimyard verify` makes of a Developer ID. The holder of the release key signs the list
//! again after each change, so only the code's own signature can give it away.
#![cfg(target_os = "linux")]

use std::path::Path;

use assert_cmd::Command;
use shimyard_e2e::release::{Fixture, MAC, VERSION};
use shimyard_e2e::{once_per_run, program};
use shimyard_macho::INJECTION_ENTITLEMENTS;
use shimyard_plumbing::Sha256;
use shimyard_testbed::apple::{Authority, Codesign, Flaw, Leaf};

use crate::fixture::{
    ROOT, apple, bare_pack_signed, copy, fails_with, json, output, refuses, repack, restate, shell,
    text, verify,
};

/// A signed and notarized release, of which only the Mac's archive was downloaded.
fn signed() -> (Fixture, Authority) {
    let release = Fixture::new();
    let apple = apple(&release);
    let run = |script: &str, kept: &Path| {
        output(release.command("sh").args(["-ec", script]).arg(kept));
    };
    let kept = once_per_run("signed-release", |kept| {
        let mut sign = release.command(program("shimyard-release"));
        sign.args(["sign", "--kit=kit", "--program=mac", "--out=signed"]);
        output(sign.envs(apple.variables()));
        output(bare_pack_signed(&release).arg(ROOT));
        run(r#"rm dist/*-kit-* dist/*-evidence-* dist/*linux*; cp -R dist signed key* "$0""#, kept);
    });
    run(r#"rm -rf dist signed key*; cp -R "$0"/. ."#, &kept);
    let authority = Authority::open(&release.at("apple")).unwrap();
    (release, authority)
}

/// Signs the Mac's program again in the way `codesign`, and verifies the release.
fn verify_after(release: &Fixture, authority: &Authority, codesign: Codesign) -> Command {
    let program = fs_err::read(release.at("signed/shimyard")).unwrap();
    let program = codesign.sign(authority, &program).unwrap();
    let replace = |top: &Path| fs_err::write(top.join("bin/shimyard"), program).unwrap();
    repack(release, &format!("shimyard-{VERSION}-{MAC}"), replace);
    let mut verify = verify(release);
    verify.arg(ROOT);
    verify
}

#[test]
fn only_apples_root_is_trusted_unless_a_flag_names_another_and_then_the_output_says_so() {
    let (release, _) = signed();
    let not_apples = "Apple did not issue the certificate \"Developer ID Application: Stand-in";
    refuses(&mut verify(&release), 1, not_apples);
    refuses(&mut bare_pack_signed(&release), 1, not_apples);

    let account = output(verify(&release).arg(ROOT));
    for fact in [
        "Developer ID  \"Developer ID Application: Stand-in (STANDIN001)\", valid at 20",
        "under \"Stand-in root\", which is not Apple's root",
        "was trusted in place of Apple's root",
        "whether Apple has since revoked",
    ] {
        assert!(account.contains(fact), "{fact} is not in:\n{account}");
    }
    shell(&release, "openssl x509 -in apple/root.pem -outform DER -out root.cer");
    let found = json(&output(verify(&release).args(["--root-certificate=root.cer", "--json"])));
    assert_eq!(found["other_root"]["sha256"], shell(&release, "shasum -a 256 root.cer")[..64]);
    assert_eq!(found["developer_id"]["team_id"], Authority::TEAM_ID);
    assert_eq!(found["developer_id"]["issued_by_apple"], false);
    let manifest = json(&text(&release, "dist/release.json"));
    let artifacts = manifest["artifacts"].as_array().unwrap();
    let mac = artifacts.iter().find(|it| it["name"].as_str().unwrap().contains(MAC)).unwrap();
    assert_eq!(found["program_code_digest"].as_str().unwrap(), mac["code_digest"]);

    // The root's name, on another key.
    let twin = "req -x509 -key apple/timestamp.key -subj '/CN=Stand-in root/O=Not Apple' \
                -config apple/openssl.cnf -extensions root -out twin.pem";
    shell(&release, &format!("openssl {twin}"));
    for (root, status, cause) in [
        ("twin.pem", 1, "was not issued under the root \"Stand-in root\""),
        ("apple/intermediate.pem", 1, "is not a Developer ID Application certificate"),
        ("apple/developer-id.pem", 2, "is no authority"),
        ("apple/issuers.pem", 2, "other than one certificate"),
        ("key.pub", 2, "it is not a certificate"),
        ("missing", 2, "cannot use missing as a root"),
    ] {
        refuses(verify(&release).args(["--root-certificate", root]), status, cause);
    }

    restate(&release, |it| it["signing"]["issued_by_apple"] = true.into());
    refuses(verify(&release).arg(ROOT), 1, "the release says that Apple issued its certificate");
    restate(&release, |it| it["signing"]["team_id"] = "STANDIN002".into());
    refuses(verify(&release).arg(ROOT), 1, "is signed by the team STANDIN001, but");
    shell(&release, "rm dist/release.json");
    refuses(&mut verify(&release), 1, not_apples);
}

#[test]
fn ad_hoc_code_among_a_teams_fails_even_without_the_manifest() {
    let (release, _) = signed();
    let swap = |top: &Path| copy(&release.at("kit/metal-unlock"), &top.join("kit/metal-unlock"));
    repack(&release, &format!("shimyard-{VERSION}-{MAC}"), swap);
    shell(&release, "rm dist/release.json");
    refuses(verify(&release).arg(ROOT), 1, "its code is not all signed by one team");
}

#[test]
fn a_signature_or_a_timestamp_with_any_flaw_fails() {
    let (release, authority) = signed();
    for (flaw, cause) in [
        (Flaw::ChangedDirectory, "did not sign its code directory"),
        (Flaw::AddedDirectory, "a code directory that its certificate did not sign"),
        (Flaw::RemovedDirectory, "lacks a code directory that its certificate signed"),
        (Flaw::OtherKey, "is not by the key of \"Developer ID Application"),
        (Flaw::NoTimestamp, "it has no timestamp"),
        (Flaw::TimestampOfOtherSignature, "it is that of another signature"),
        (Flaw::TimestampByOtherKey, "is not by the key of \"Stand-in timestamp\""),
        (Flaw::TimestampByTeam, "is not for timestamps"),
        (Flaw::TimestampByStranger, "\"Stranger\" was not issued under the root"),
    ] {
        let codesign = Codesign { flaw: Some(flaw), ..Codesign::SOUND };
        refuses(&mut verify_after(&release, &authority, codesign), 1, cause);
    }
}

#[test]
fn the_certificate_must_be_the_teams_developer_id_as_of_the_timestamp() {
    let (release, authority) = signed();
    let expired_since = Codesign { leaf: Leaf::Expired, days_ago: 30, flaw: None };
    for sound in [Codesign::SOUND, expired_since] {
        output(&mut verify_after(&release, &authority, sound));
    }
    let other_kind = "is not a Developer ID Application certificate";
    for (leaf, days_ago, cause) in [
        (Leaf::Installer, 0, other_kind),
        (Leaf::Development, 0, other_kind),
        (Leaf::OtherPurpose, 0, other_kind),
        (Leaf::FromRoot, 0, other_kind),
        (Leaf::FromNonAuthority, 0, "\"Stand-in timestamp\" may not issue"),
        (Leaf::UnknownExtension, 0, "the unknown critical extension 1.2.3.4.2"),
        (Leaf::OtherTeam, 0, "its certificate is that of \"STANDIN002\""),
        (Leaf::Expired, 0, "but the timestamp is"),
        (Leaf::DeveloperId, 30, "but the timestamp is"),
    ] {
        let codesign = Codesign { leaf, days_ago, flaw: None };
        refuses(&mut verify_after(&release, &authority, codesign), 1, cause);
    }
}

/// Changes the part of a signature that starts with `magic`, and its hash in the code directory.
fn with_part(file: &[u8], magic: u32, change: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let (mut file, start) = (file.to_vec(), last(file, &magic.to_be_bytes()));
    let length = u32::from_be_bytes(*file[start + 4..].first_chunk().unwrap());
    let part = start..start + length as usize;
    let slot = last(&file, &Sha256::of(&file[part.clone()]).0);
    change(&mut file[start + 8..part.end]);
    let hash = Sha256::of(&file[part]).0;
    file[slot..slot + hash.len()].copy_from_slice(&hash);
    file
}

fn last(file: &[u8], bytes: &[u8]) -> usize {
    file.windows(bytes.len()).rposition(|it| it == bytes).unwrap()
}

#[test]
fn other_entitlements_in_either_form_or_another_identifier_fail() {
    const XML: u32 = 0xfade_7171;
    const DER: u32 = 0xfade_7172;
    let (release, authority) = signed();
    let probe = fs_err::read(release.at("signed/kit/metal-probe")).unwrap();
    let with_xml = |xml: &str| {
        with_part(&probe, XML, |part| {
            part.fill(b' ');
            part[..xml.len()].copy_from_slice(xml.as_bytes());
        })
    };
    let with_keys = |keys: &str| with_xml(&format!("<plist><dict>{keys}</dict></plist>"));
    let both = INJECTION_ENTITLEMENTS.map(|key| format!("<key>{key}</key><true/>")).concat();
    let added = format!("{both}<key>groups</key><array><string>a</string></array>");
    let other_der = with_part(&probe, DER, |der| der[last(der, b"disable")] = b'D');
    let mut renamed = fs_err::read(release.at("signed/shimyard")).unwrap();
    let directory = last(&renamed, &0xfade_0c02_u32.to_be_bytes());
    let identifier = u32::from_be_bytes(*renamed[directory + 20..].first_chunk().unwrap());
    renamed[directory + identifier as usize] = b'S';

    let (tool, program) = ("kit/metal-probe", "bin/shimyard");
    for (path, code, cause) in [
        (tool, with_keys(&added), r#"validation", "groups"], not ["#),
        (tool, with_keys(&both.replace("true", "false")), "variables is not true"),
        (tool, other_der, "its entitlements in DER are not ["),
        (program, with_keys("<key>a</key><string>b</string>"), r#"are ["a"], not []"#),
        (program, with_keys(""), "it has entitlements in DER, and should have none"),
        (program, with_xml("bplist00"), "its entitlements are not a dictionary"),
        (program, renamed, r#"its identifier is "Shimyard", not "shimyard""#),
    ] {
        let code = Codesign::SOUND.sign(&authority, &code).unwrap();
        let replace = |top: &Path| fs_err::write(top.join(path), code).unwrap();
        let top = format!("shimyard-{VERSION}-{MAC}");
        fails_with(&release, &[ROOT], cause, || repack(&release, &top, replace));
    }
}
