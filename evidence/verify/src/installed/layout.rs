//! Finds the copies that `install.sh` or Homebrew made, from any path that a user would name.

use std::iter::successors;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use shimyard_contract::file::{LAUNCHER, PROBE};
use shimyard_plumbing::Problem;

use crate::{Asset, KitManifest};

/// Under a prefix of `install.sh`. It holds `versions` and the pointers.
const ROOT: &str = "lib/shimyard";
/// The links to the current versions.
const POINTERS: [&str; 2] = ["program", "kit"];
/// In a Homebrew keg. It holds the archive's `bin` and `kit`.
const LIBEXEC: &str = "libexec";
/// Under Homebrew's prefix. It leads to the current keg.
const OPT: &str = "opt/shimyard";
/// The most links that are followed in a row, as on Linux.
const MAX_LINKS: usize = 40;
/// The links that `install.sh` makes under the prefix, and the files that they lead to.
const COMPLETIONS: [(&str, &str); 3] = [
    ("share/bash-completion/completions/shimyard", "completions/shimyard.bash"),
    ("share/zsh/site-functions/_shimyard", "completions/_shimyard"),
    ("share/fish/vendor_completions.d/shimyard.fish", "completions/shimyard.fish"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A program's archive, unpacked.
    Program,
    /// The same as Homebrew keeps it: the licences are one folder up, and the completions its own.
    Homebrew,
    Kit,
}

pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
}

#[derive(Default)]
pub(super) struct Layout {
    pub(super) folders: Vec<Folder>,
    pub(super) links: Vec<Link>,
    /// A `bin/shimyard` in a prefix where `install.sh` put only a kit.
    pub(super) other_program: Option<PathBuf>,
}

/// A name by which the user reaches a file in one of the folders.
pub(super) struct Link {
    pub(super) path: PathBuf,
    pub(super) target: PathBuf,
    pub(super) is_required: bool,
}

impl Layout {
    pub(super) fn find(path: &Path) -> Result<Self> {
        let this = Self::search(path).with_context(|| {
            Problem::input(
                format!("found no installed shimyard at {}", path.display()),
                "give --installed the prefix of install.sh, Homebrew's folder for shimyard, or the \
                 program itself",
            )
        })?;
        // To pass would vouch for the very file that was left out.
        if let Some(program) = &this.other_program
            && !program.is_symlink()
            && program.canonicalize().is_ok_and(|program| leads_to(path, &program))
        {
            bail!(Problem::input(
                format!("cannot check {}, which install.sh did not put there", path.display()),
                "give --installed the prefix, to check the kit alone",
            ));
        }
        Ok(this)
    }

    fn search(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Self::of_file(path);
        }
        let path = fs_err::canonicalize(path)?;
        if path.ends_with(ROOT) {
            return Self::of_installer(&up(&path, 2));
        }
        if let Some(this) = Self::of_prefix(&path)? {
            return Ok(this);
        }
        let program = path.join(Asset::PROGRAM);
        if path.join(LIBEXEC).join(Asset::PROGRAM_KIT).is_dir() {
            Self::of_folder(path.join(LIBEXEC))
        } else if program.is_symlink() && !path.join(Asset::PROGRAM_KIT).is_dir() {
            Self::of_file(&program)
        } else {
            Self::of_folder(path)
        }
    }

    /// Follows one link at a time, since the file at the end does not show every prefix on the way.
    fn of_file(path: &Path) -> Result<Self> {
        path.symlink_metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let next = |name: &PathBuf| Some(name.parent()?.join(name.read_link().ok()?));
        let (mut found, mut passed) = (None, Vec::new());
        let names = successors(Some(std::path::absolute(path)?), next).take(MAX_LINKS);
        // As written first, since `bin` can be a link out of a prefix, or into one.
        for name in names.flat_map(|name| [Some(name.clone()), in_real_folder(&name)]).flatten() {
            let Some(prefix) = prefix_of(&name) else { continue };
            found = Self::of_prefix(&prefix)?;
            if found.is_some() {
                break;
            }
            passed.extend(name.is_symlink().then_some(prefix));
        }
        let mut this = found.map_or_else(|| Self::around_file(path), Ok)?;
        for prefix in passed {
            this.link_programs(&prefix, false);
        }
        Ok(this)
    }

    /// The copy that holds the file, and the rest of its prefix if it is the current version there.
    fn around_file(path: &Path) -> Result<Self> {
        let path = fs_err::canonicalize(path)?;
        let top = Folder::around(up(&path, if path.ends_with(Asset::PROGRAM) { 2 } else { 1 }))?;
        let root = up(&top.path, 2);
        if root.ends_with(ROOT) && POINTERS.iter().any(|it| leads_to(&root.join(it), &top.path)) {
            return Self::of_installer(&up(&root, 2));
        }
        Self::of_folder(top.path)
    }

    /// `None` unless `install.sh` or Homebrew has installed there.
    fn of_prefix(prefix: &Path) -> Result<Option<Self>> {
        if POINTERS.iter().any(|name| prefix.join(ROOT).join(name).symlink_metadata().is_ok()) {
            return Self::of_installer(prefix).map(Some);
        }
        let libexec = prefix.join(OPT).join(LIBEXEC);
        if !libexec.is_dir() {
            return Ok(None);
        }
        let mut this = Self::of_folder(fs_err::canonicalize(libexec)?)?;
        this.link_programs(prefix, false);
        Ok(Some(this))
    }

    fn of_folder(path: PathBuf) -> Result<Self> {
        let folder = Folder::around(path)?;
        let keg = (folder.kind == Kind::Homebrew).then(|| up(&folder.path, 1));
        let mut this = Self { folders: vec![folder], ..Self::default() };
        if let Some(keg) = keg {
            this.link_programs(&keg, true);
            // A keg is PREFIX/Cellar/shimyard/VERSION. `brew unlink` takes the prefix's links away.
            let prefix = up(&keg, 3);
            if leads_to(&prefix.join(OPT), &keg) {
                this.link_programs(&prefix, false);
            }
        }
        Ok(this)
    }

    /// `install.sh --kit-only` can put a second kit beside the program's own.
    fn of_installer(prefix: &Path) -> Result<Self> {
        let (root, mut this) = (prefix.join(ROOT), Self::default());
        if root.join("program").symlink_metadata().is_ok() {
            let path = fs_err::canonicalize(root.join("program"))?;
            this.link(prefix, Asset::PROGRAM, path.join(Asset::PROGRAM), true);
            for (name, file) in COMPLETIONS {
                this.link(prefix, name, path.join(file), false);
            }
            this.folders.push(Folder { path, kind: Kind::Program });
        } else if prefix.join(Asset::PROGRAM).symlink_metadata().is_ok() {
            this.other_program = Some(prefix.join(Asset::PROGRAM));
        }
        let own = this.folders.first().map(Folder::kit);
        let kit = match (fs_err::canonicalize(root.join("kit")), &own) {
            (Ok(kit), _) => kit,
            (Err(_), Some(own)) => own.clone(),
            (Err(error), None) => return Err(error.into()),
        };
        this.link(&root, "kit", kit.clone(), true);
        // Only a Mac gets these.
        this.link_tools(prefix, &kit, false);
        if own.as_ref() != Some(&kit) {
            this.folders.push(Folder::around(kit)?);
        }
        Ok(this)
    }

    /// Holds the programs in the `bin` of `prefix` to the folders that were found.
    fn link_programs(&mut self, prefix: &Path, is_required: bool) {
        if let Some(folder) = self.folders.iter().find(|folder| folder.kind != Kind::Kit) {
            self.link(prefix, Asset::PROGRAM, folder.path.join(Asset::PROGRAM), is_required);
        }
        if let Some(kit) = self.folders.last().map(Folder::kit) {
            self.link_tools(prefix, &kit, is_required);
        }
    }

    fn link_tools(&mut self, prefix: &Path, kit: &Path, is_required: bool) {
        for tool in [PROBE, LAUNCHER] {
            self.link(&prefix.join("bin"), tool, kit.join(tool), is_required);
        }
    }

    fn link(&mut self, dir: &Path, name: &str, target: PathBuf, is_required: bool) {
        let path = dir.join(name);
        if self.links.iter().all(|link| link.path != path) {
            self.links.push(Link { path, target, is_required });
        }
    }
}

impl Folder {
    /// A kit beside a program is part of that program's copy.
    fn around(path: PathBuf) -> Result<Self> {
        let is_programs = path.ends_with(Asset::PROGRAM_KIT)
            && up(&path, 1).join(Asset::PROGRAM).symlink_metadata().is_ok();
        let path = if is_programs { up(&path, 1) } else { path };
        let has = |name: &str| path.join(name).symlink_metadata().is_ok();
        if has(Asset::PROGRAM) || has(Asset::PROGRAM_KIT) {
            let kind = if path.ends_with(LIBEXEC) { Kind::Homebrew } else { Kind::Program };
            return Ok(Self { path, kind });
        }
        let is_kit = has(KitManifest::FILE) || shimyard_contract::file::KIT.into_iter().any(has);
        ensure!(is_kit, "{} holds neither the program nor a kit", path.display());
        Ok(Self { path, kind: Kind::Kit })
    }

    pub(super) fn kit(&self) -> PathBuf {
        match self.kind {
            Kind::Kit => self.path.clone(),
            Kind::Program | Kind::Homebrew => self.path.join(Asset::PROGRAM_KIT),
        }
    }
}

/// The folder in whose `bin` one of our programs has that `name`.
fn prefix_of(name: &Path) -> Option<PathBuf> {
    let is_ours = name.ends_with(Asset::PROGRAM)
        || [PROBE, LAUNCHER].iter().any(|tool| name.ends_with(Path::new("bin").join(tool)));
    is_ours.then(|| up(name, 2))?.canonicalize().ok()
}

/// Resolves every link in `name` but the last.
fn in_real_folder(name: &Path) -> Option<PathBuf> {
    Some(name.parent()?.canonicalize().ok()?.join(name.file_name()?))
}

fn leads_to(link: &Path, target: &Path) -> bool {
    link.canonicalize().is_ok_and(|path| path == target)
}

fn up(path: &Path, levels: usize) -> PathBuf {
    path.ancestors().nth(levels).unwrap_or(path).to_owned()
}
