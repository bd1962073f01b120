//! The names of a release's files.

pub const LIST: &str = "SHA256SUMS";
pub const SIGNATURE: &str = "SHA256SUMS.sig";
pub const MANIFEST: &str = "release.json";
pub const NOTES: &str = "RELEASE-NOTES.md";
pub const LICENSES: &str = "THIRD-PARTY-LICENSES.txt";
pub const NOTARY_LOG: &str = "notarization.json";
pub const INSTALLER: &str = "install.sh";
pub const FORMULA: &str = "shimyard.rb";

/// The unpacked kit beside the archives, for use from the checkout. It is not an asset.
pub const LOOSE_KIT: &str = "kit";
/// The public half of the key. It is not an asset either: a download cannot vouch for itself.
pub const SIGNERS: &str = "allowed_signers";

pub(crate) const PREFIX: &str = "shimyard-";
pub(crate) const ARCHIVE: &str = ".tar.gz";
const SBOM: &str = ".cdx.json";
const PROVENANCE: &str = ".intoto.jsonl";

pub fn sbom(version: &str) -> String {
    format!("{PREFIX}{version}{SBOM}")
}

pub fn provenance(version: &str) -> String {
    format!("{PREFIX}{version}{PROVENANCE}")
}

/// Whether a file of this name would pass for an asset of some release.
pub fn is_reserved(name: &str) -> bool {
    [MANIFEST, NOTES, LICENSES, NOTARY_LOG, INSTALLER, FORMULA].contains(&name)
        || name.starts_with(PREFIX)
            && [ARCHIVE, SBOM, PROVENANCE].iter().any(|end| name.ends_with(end))
}

/// Whether packing a release could write a file of this name.
pub fn is_packed(name: &str) -> bool {
    [LOOSE_KIT, SIGNERS, LIST, SIGNATURE].contains(&name) || is_reserved(name)
}
