//! The two ways to check a release's folder: with the question of who made it, and without.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use shimyard_bundle::checksums::Checksums;
use shimyard_plumbing::{Problem, Sha256};

use crate::claims::Claims;
use crate::contents::{Contents, Extent};
use crate::list::List;
use crate::signers::{self, Signers};
use crate::{
    Build, DeveloperId, OtherRoot, ReleaseBundle, ReleaseFile, ReleaseManifest, Root, Signer, file,
    verdict,
};

/// Some or all of a release, signed by a trusted key, that has passed its checks.
#[derive(Debug, Clone, Serialize)]
pub struct Download {
    pub version: String,
    pub signer: Signer,
    /// The kit's, if the manifest or an archive with the kit is there.
    pub code_digest: Option<Sha256>,
    /// That of the Mac's `shimyard`, if the manifest or its archive is there.
    pub program_code_digest: Option<Sha256>,
    /// `None` if the code is signed ad hoc, or is not there.
    pub developer_id: Option<DeveloperId>,
    pub other_root: Option<OtherRoot>,
    /// The listed files that are there, all of which were checked.
    pub files: Vec<ReleaseFile>,
    /// The listed files that are not there.
    pub absent: Vec<String>,
    /// What is there, but is no part of the release.
    pub ignored: Vec<String>,
    /// What could not be checked, mostly for want of an absent file.
    pub unchecked: Vec<String>,
    pub bundles: Vec<ReleaseBundle>,
    pub manifest: Option<ReleaseManifest>,
    #[serde(skip)]
    list: Vec<ReleaseFile>,
    /// The files in each archive that is there and can be installed.
    #[serde(skip)]
    pub(crate) unpacked: BTreeMap<String, Checksums>,
}

impl Download {
    /// The manifest, provided that no asset is absent.
    pub fn complete(&self) -> Result<&ReleaseManifest> {
        let incomplete = |absent: &str| {
            let message = format!("the release is incomplete: it lacks {absent}");
            Problem::failure(message, "download every asset, or build the release again")
        };
        ensure!(self.absent.is_empty(), incomplete(&self.absent.join(", ")));
        Ok(self.manifest.as_ref().ok_or_else(|| incomplete(file::MANIFEST))?)
    }

    /// [`Download::files`], then the list and its signature.
    pub fn assets(&self) -> Vec<ReleaseFile> {
        [&self.files[..], &self.list].concat()
    }
}

/// Shows that the assets in `dir` are sound, and are from a key that the file `signers` allows.
///
/// Without `signers` it always fails, and shows the key. Nothing in `dir` makes a key trusted.
pub fn verify_download(dir: &Path, signers: Option<&Path>, root: &Root) -> Result<Download> {
    List::require_in(dir)?;
    let signers = signers.map(Signers::read).transpose()?;
    let list = List::read(dir).map_err(|error| verdict::explain(dir, error))?;
    ensure!(
        list.is_signed(),
        Problem::failure(
            format!("{} has no {}, so nothing shows who made it", dir.display(), file::SIGNATURE),
            "download that file too, and do not use a release that has none",
        )
    );
    let key = list.signing_key().map_err(|error| verdict::explain(dir, error))?;
    let signer = signers::trust(signers.as_ref(), &key)?;

    let (contents, claims) =
        check(dir, &list, Extent::Any, root).map_err(|error| verdict::explain(dir, error))?;
    let bundles = contents.bundles();
    let Contents { version, files, archives, absent, ignored, .. } = contents;
    let unpacked = archives.into_iter().filter_map(|(name, inside)| Some((name, inside.files?)));
    let Claims { manifest, code_digest, program_code_digest, developer_id, unchecked } = claims;
    let list = list.files();
    Ok(Download {
        version,
        signer,
        code_digest,
        program_code_digest,
        developer_id,
        other_root: root.other(),
        files,
        absent,
        ignored,
        unchecked,
        bundles,
        manifest,
        list,
        unpacked: unpacked.collect(),
    })
}

/// A whole release that has passed its checks.
#[derive(Debug, Clone, Serialize)]
pub struct Release {
    pub version: String,
    pub build: Build,
    pub code_digest: Sha256,
    pub bundles: Vec<ReleaseBundle>,
    pub files: Vec<ReleaseFile>,
    pub manifest: ReleaseManifest,
    /// `None` if the code is signed ad hoc.
    pub developer_id: Option<DeveloperId>,
    pub other_root: Option<OtherRoot>,
}

/// Shows that the release in `dir` is whole and consistent. It does not show who made it.
pub fn verify_release(dir: &Path, root: &Root) -> Result<Release> {
    List::require_in(dir)?;
    let whole = || {
        let list = List::read(dir)?;
        let (contents, Claims { manifest, developer_id, .. }) =
            check(dir, &list, Extent::Whole, root)?;
        list.signing_key()?;
        let (manifest, other_root) = (manifest.context("it has no manifest")?, root.other());
        let kit = contents.kit().context("it has no kit")?;
        let (build, code_digest, bundles) = (kit.build, kit.code.code_digest, contents.bundles());
        let Contents { version, files, .. } = contents;
        anyhow::Ok(Release {
            version,
            build,
            code_digest,
            bundles,
            files,
            manifest,
            developer_id,
            other_root,
        })
    };
    whole().map_err(|error| verdict::explain(dir, error))
}

fn check<'a>(
    dir: &'a Path,
    list: &List,
    extent: Extent,
    root: &Root,
) -> Result<(Contents<'a>, Claims)> {
    let contents = Contents::check(dir, list.checksums()?, extent, root)?;
    let claims = Claims::check(&contents)?;
    Ok((contents, claims))
}
