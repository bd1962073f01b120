//! `shimyard verify`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;
use shimyard_plumbing::{printable_line, settings};
use shimyard_verify::{
    Download, Installed, Level, ReleaseBundle, ReleaseManifest, Root, verify_download,
    verify_installed,
};

/// Check a downloaded release offline: its signer, its hashes, its code and its evidence.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  shimyard verify download --signers ~/.shimyard/allowed_signers"
)]
pub(crate) struct Args {
    /// A folder with SHA256SUMS, SHA256SUMS.sig and any of the release's assets.
    dir: PathBuf,
    /// The keys that you trust: an allowed_signers file, or a public key. Without it, the check
    /// fails and shows the signer's fingerprint.
    #[arg(long, value_name = "FILE", env = "SHIMYARD_SIGNERS")]
    signers: Option<OsString>,
    /// Also fail when an asset is absent.
    #[arg(long)]
    complete: bool,
    /// Also compare an installed copy with the release: give the prefix of install.sh, Homebrew's
    /// folder for shimyard, or the program itself.
    #[arg(long, value_name = "PATH")]
    installed: Option<PathBuf>,
    /// Trust this certificate in place of Apple's root, as for a rehearsal. No Mac will.
    #[arg(long, value_name = "FILE")]
    root_certificate: Option<PathBuf>,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let result = self.verify();
        let output = match &result {
            Ok((download, installed)) if self.json => {
                let mut json = serde_json::to_value(download)?;
                (json["format"], json["ok"]) = (1.into(), true.into());
                json["installed"] = serde_json::to_value(installed)?;
                format!("{json:#}\n")
            }
            Err(error) if self.json => {
                let problems = Vec::from_iter(error.chain().map(ToString::to_string));
                format!("{:#}\n", json!({ "format": 1, "ok": false, "problems": problems }))
            }
            Ok((download, installed)) => describe(download, installed),
            Err(_) => String::new(),
        };
        let printed = shimyard_plumbing::print(&output);
        result?;
        printed?;
        Ok(ExitCode::SUCCESS)
    }

    fn verify(&self) -> Result<(Download, Vec<Installed>)> {
        // A workflow sets a variable that it has no value for to nothing.
        let signers = self.signers.as_ref().filter(|path| !path.is_empty());
        let signers = signers.map(|path| settings::resolve_path(Path::new(""), path.as_ref()));
        let root = Root::read_or_apple(self.root_certificate.as_deref())?;
        let mut download = verify_download(&self.dir, signers.as_deref(), &root)?;
        if self.complete {
            download.complete()?;
        }
        if let Some(signers) = signers.filter(|signers| is_inside(signers, &self.dir)) {
            tracing::warn!(
                "warning: {} is in the release's own folder. If it came with the download, it \
                 shows nothing about who made the release.",
                signers.display()
            );
        }
        let installed = self.installed.as_ref().map(|path| verify_installed(&mut download, path));
        let installed = installed.transpose()?.unwrap_or_default();
        Ok((download, installed))
    }
}

fn is_inside(file: &Path, dir: &Path) -> bool {
    let both = file.canonicalize().ok().zip(dir.canonicalize().ok());
    both.is_some_and(|(file, dir)| file.starts_with(dir))
}

fn describe(download: &Download, installed: &[Installed]) -> String {
    let Download { version, signer, files, absent, manifest, .. } = download;
    let mut facts = vec![("Signer", format!("{} ({})", signer.principals, signer.fingerprint))];
    facts.extend(download.code_digest.map(|digest| ("Code digest", digest.to_string())));
    facts.extend(download.program_code_digest.map(|digest| ("Mac program", digest.to_string())));
    facts.extend(manifest.iter().flat_map(|manifest| claims(manifest, &download.bundles)));
    facts.extend(download.developer_id.iter().map(|it| ("Developer ID", it.to_string())));
    let checked = files.iter().map(|file| format!("{} ({})", file.name, ByteSize(file.size)));
    facts.extend(checked.map(|file| ("Checked", file)));
    for Installed { path, archive, files } in installed {
        facts.push(("Installed", format!("{path} matches {archive} ({files} files)")));
    }
    facts.extend(absent.iter().map(|name| ("Absent", name.clone())));
    facts.extend(download.unchecked.iter().map(|what| ("Not checked", what.clone())));
    if download.developer_id.is_some() {
        facts.push(("Not checked", "whether Apple has since revoked the certificate".to_owned()));
    }
    if manifest.as_ref().is_some_and(|manifest| manifest.signing.level == Level::Notarized) {
        facts.push(("Not checked", "that Apple holds the tickets in the notary's log".to_owned()));
    }
    match &download.ignored[..] {
        [] => {}
        few @ ([_] | [_, _] | [_, _, _]) => facts.push(("Not an asset", few.join(", "))),
        many => facts.push(("Not an asset", format!("{} other files", many.len()))),
    }
    facts.extend(download.other_root.iter().map(|root| ("Caution", format!("{root}."))));
    let cautions = manifest.iter().flat_map(ReleaseManifest::cautions);
    facts.extend(cautions.map(|caution| ("Caution", caution.to_owned())));

    let (mut text, mut previous) = (String::new(), "");
    for (name, value) in facts {
        let label = if name == previous { "" } else { name };
        text += &format!("{label:<14}{}\n", printable_line(&value));
        previous = name;
    }
    let (checked, all) = (files.len(), files.len() + absent.len());
    text + &format!("\nVerified shimyard {version}: {checked} of its {all} assets.\n")
}

fn claims(manifest: &ReleaseManifest, found: &[ReleaseBundle]) -> Vec<(&'static str, String)> {
    let source = manifest.source.as_ref().map_or("unknown".to_owned(), ToString::to_string);
    let mut facts = vec![
        ("Source", source),
        ("Kit", format!("{} build, {}", manifest.kit.build, manifest.signing)),
    ];
    for bundle in &manifest.evidence {
        let subject = if bundle.code_digest.is_some() { "this kit" } else { "no unlocked arm" };
        let (name, origin) = (&bundle.name, bundle.origin);
        let found = found.iter().find(|found| found.name == *name);
        let hardware = found.map_or(&bundle.hardware, |found| &found.hardware);
        facts.push(("Evidence", format!("{name}: {origin}, {subject}, on {hardware}")));
    }
    facts
}
