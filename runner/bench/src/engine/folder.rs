//! The folder that a command starts in, and a snapshot of it that stays the same for a whole run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use shimyard_machine::Parcel;
use shimyard_plumbing::{Problem, Sha256, bounded, require_space, write_file};
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

/// Larger than any manifest, so a data set's file of the same name is not read whole.
const MAX_MANIFEST_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone)]
pub(crate) enum Folder {
    Local(PathBuf),
    /// The name and text of each file that a built-in matrix carries.
    BuiltIn(Vec<(&'static str, &'static str)>),
}

/// A private copy of a [`Folder`], removed when this is dropped.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) parcel: Parcel,
    pub(crate) bytes: u64,
    _temporary: TempDir,
}

impl Folder {
    pub(crate) fn check(&self) -> Result<()> {
        let Self::Local(path) = self else { return Ok(()) };
        let remedy = "set `path` to a folder that holds only the workload; it starts at the \
                      matrix's folder";
        let folder =
            path.canonicalize().ok().filter(|folder| folder.is_dir()).with_context(|| {
                Problem::input(format!("there is no folder {}", path.display()), remedy)
            })?;
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        ensure!(
            !home.is_some_and(|home| home.starts_with(&folder)),
            Problem::input(
                format!("{} holds your home folder, which guests would get", folder.display()),
                remedy
            )
        );
        Ok(())
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        let temporary = tempfile::Builder::new().prefix("shimyard-").tempdir()?;
        let path = temporary.path().canonicalize()?.join("workload");
        fs_err::create_dir(&path)?;
        let bytes = match self {
            Self::Local(folder) => copy(&fs_err::canonicalize(folder)?, &path)
                .with_context(|| format!("cannot copy {}", folder.display()))?,
            Self::BuiltIn(files) => {
                files.iter().try_for_each(|(name, text)| write_file(path.join(name), text))?;
                files.iter().map(|(_, text)| text.len() as u64).sum()
            }
        };
        let parcel = Parcel { digest: Sha256::of_tree(&path)?, path };
        Ok(Snapshot { parcel, bytes, _temporary: temporary })
    }
}

/// Copies files, folders and links, and returns their size.
fn copy(from: &Path, to: &Path) -> Result<u64> {
    let is_wanted = |entry: &DirEntry| entry.path() != to && !is_beside_the_workload(entry);
    let walk = WalkDir::new(from).min_depth(1).into_iter().filter_entry(is_wanted);
    let entries: Vec<_> = walk.collect::<Result<_, _>>()?;
    let files = entries.iter().filter(|entry| entry.file_type().is_file());
    let bytes = files.map(|file| Ok(file.metadata()?.len())).sum::<Result<u64>>()?;
    // Each process gets a copy of the copy.
    require_space(to, bytes.saturating_mul(2), "the workload's folder")?;
    for entry in entries {
        let (source, kind) = (entry.path(), entry.file_type());
        let target = to.join(source.strip_prefix(from)?);
        if kind.is_dir() {
            fs_err::create_dir(target)?;
        } else if kind.is_symlink() {
            fs_err::os::unix::fs::symlink(fs_err::read_link(source)?, target)?;
        } else if kind.is_file() {
            fs_err::copy(source, &target)?;
            // Python checks its bytecode against these times, and `make` its targets.
            std::fs::File::open(target)?.set_modified(entry.metadata()?.modified()?)?;
        }
    }
    Ok(bytes)
}

/// Git's folder can hold a token, and both it and our own bundles change while the workload does
/// not, which would keep a run with `path = "."` from being resumed.
fn is_beside_the_workload(entry: &DirEntry) -> bool {
    let path = entry.path();
    let is_unfinished_run =
        || path.to_string_lossy().ends_with(".partial") && path.join("checkpoint.json").is_file();
    entry.file_name() == ".git"
        || entry.file_type().is_dir() && (is_unfinished_run() || is_bundle(path))
}

fn is_bundle(folder: &Path) -> bool {
    #[derive(Deserialize)]
    struct Manifest {
        #[serde(rename = "shimyard")]
        _version: String,
    }
    let manifest = folder.join("manifest.json");
    manifest.is_file()
        && bounded::read_file(&manifest, MAX_MANIFEST_BYTES)
            .is_ok_and(|it| serde_json::from_slice::<Manifest>(&it).is_ok())
}
