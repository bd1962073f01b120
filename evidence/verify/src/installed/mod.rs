//! Holds an installed copy to the archive that it came from, file by file.

mod layout;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use shimyard_contract::file::{LAUNCHER, PROBE};
use shimyard_plumbing::{Problem, Sha256, printable_line};
use walkdir::WalkDir;

use self::layout::{Folder, Kind, Layout, Link};
use crate::code::is_macho;
use crate::{Asset, Download, KitManifest};

/// The most differences that an error lists.
const MAX_SHOWN: usize = 30;

/// A folder that holds the files of an archive, and no others.
#[derive(Debug, Clone, Serialize)]
pub struct Installed {
    pub path: String,
    pub archive: String,
    /// How many were compared.
    pub files: usize,
}

/// Fails if a file of the installation at `path` is changed, missing or extra. It runs none of them.
pub fn verify_installed(download: &mut Download, path: &Path) -> Result<Vec<Installed>> {
    let Layout { folders, links, other_program } = Layout::find(path)?;
    let (mut copies, mut differences) = (Vec::new(), Vec::new());
    for folder in &folders {
        let (archive, expected) = expected(download, folder)?;
        differences.extend(compare(folder, &expected).with_context(|| {
            Problem::input(
                format!("cannot read {}, so nothing is known of it", folder.path.display()),
                "check its permissions",
            )
        })?);
        let path = folder.path.display().to_string();
        copies.push(Installed { path, archive, files: expected.len() });
    }
    differences.extend(links.iter().filter_map(check_link));
    // Cargo's copy is a plain file. A link is what remains when `lib/shimyard/program` is removed.
    if let Some(link) = other_program.as_ref().filter(|program| program.is_symlink()) {
        differences.push(format!("{} does not lead to a program of this prefix", link.display()));
    }
    if differences.is_empty() {
        download.unchecked.extend(other_program.map(|program| {
            printable_line(&format!("{}, which install.sh did not put there", program.display()))
        }));
        return Ok(copies);
    }
    let mut lines = Vec::from_iter(differences.iter().take(MAX_SHOWN).map(|it| printable_line(it)));
    if differences.len() > MAX_SHOWN {
        lines.push(format!("and {} more", differences.len() - MAX_SHOWN));
    }
    Err(anyhow!(lines.join("\n")).context(Problem::failure(
        format!("the copy at {} is not shimyard {} as released", path.display(), download.version),
        "do not run it; install it again",
    )))
}

/// The archive that `folder` came from, and the hash that each of its files must have.
fn expected(download: &Download, folder: &Folder) -> Result<(String, BTreeMap<PathBuf, Sha256>)> {
    let (version, shown) = (&download.version, folder.path.display());
    // A damaged kit.json is one more changed file, and a pipe in its place would never be read.
    let kit = folder.kit();
    if kit.join(KitManifest::FILE).is_file()
        && let Ok(KitManifest { version: installed, .. }) = KitManifest::read(&kit)
    {
        ensure!(
            installed == *version,
            Problem::failure(
                format!("{shown} holds shimyard {}, not {version}", installed.escape_debug()),
                "download the release that is installed, or install this one",
            )
        );
    }
    let is_for_a_mac = is_macho(&folder.path.join(Asset::PROGRAM)).ok();
    let fits = |name: &&String| match Asset::parse(name, version) {
        Some(Asset::Kit) => folder.kind == Kind::Kit,
        Some(asset @ Asset::Program { .. }) if folder.kind != Kind::Kit => {
            is_for_a_mac.is_none_or(|is_for_a_mac| is_for_a_mac == (asset == Asset::MAC))
        }
        _ => false,
    };
    let Some((archive, files)) = download.unpacked.iter().find(|(name, _)| fits(name)) else {
        return Err(anyhow!(match download.absent.iter().find(fits) {
            Some(name) => Problem::input(
                format!("cannot check {shown} without {name}"),
                "download it into the release's folder",
            ),
            None => Problem::failure(
                format!("shimyard {version} has no program of the kind that is in {shown}"),
                "do not run it; install it again",
            ),
        }));
    };
    let place = |name: &str| match folder.kind {
        Kind::Homebrew if name.starts_with("completions/") => None,
        Kind::Homebrew if !name.contains('/') => Some(folder.path.with_file_name(name)),
        _ => Some(folder.path.join(name)),
    };
    let placed = files.0.iter().filter_map(|(name, sha256)| Some((place(name)?, *sha256)));
    Ok((archive.clone(), placed.collect()))
}

fn compare(folder: &Folder, expected: &BTreeMap<PathBuf, Sha256>) -> Result<Vec<String>> {
    let mut differences = Vec::new();
    for (path, sha256) in expected {
        let fault = check_file(path, *sha256)?;
        differences.extend(fault.map(|fault| format!("{} {fault}", path.display())));
    }
    let mut entries = WalkDir::new(&folder.path).min_depth(1).sort_by_file_name().into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let (path, is_dir) = (entry.path(), entry.file_type().is_dir());
        let is_expected = expected.contains_key(path)
            || is_dir && expected.keys().any(|file| file.starts_with(path));
        // The Finder leaves that file in any folder that it shows.
        if !is_expected && (is_dir || entry.file_name() != ".DS_Store") {
            differences.push(format!("{} is not in the release", path.display()));
            if is_dir {
                entries.skip_current_dir();
            }
        }
    }
    Ok(differences)
}

/// What is wrong with it.
fn check_file(path: &Path, sha256: Sha256) -> Result<Option<&'static str>> {
    let metadata = match fs_err::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Some("is missing"));
        }
        other => other?,
    };
    let is_program = [Asset::PROGRAM, PROBE, LAUNCHER].iter().any(|name| path.ends_with(name));
    Ok(if !metadata.is_file() {
        Some("is not a plain file")
    } else if Sha256::of_file(path)? != sha256 {
        Some("has changed")
    } else if is_program && metadata.permissions().mode() & 0o100 == 0 {
        Some("is not executable")
    } else {
        None
    })
}

fn check_link(Link { path, target, is_required }: &Link) -> Option<String> {
    if path.symlink_metadata().is_err() {
        return is_required.then(|| format!("{} is missing", path.display()));
    }
    let is_astray = path.canonicalize().ok() != target.canonicalize().ok();
    is_astray.then(|| format!("{} does not lead to {}", path.display(), target.display()))
}
