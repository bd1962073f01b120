//! What a release consists of, and the offline checks of one.
//!
//! Trust runs one way. `signers` holds the keys that the user trusts, `list` checks `SHA256SUMS`
//! against its signature, `contents` checks each asset against that list and looks inside it, and
//! `claims` holds the manifest to what was found there. `apple` checks a Developer ID, and
//! `installed` holds an installed copy to the archives.

mod apple;
mod archives;
mod asset;
mod claims;
mod code;
mod contents;
mod evidence;
pub mod file;
mod installed;
mod kit;
mod level;
mod list;
mod manifest;
mod release;
mod signers;
mod verdict;
mod versioned;

pub use apple::{DeveloperId, OtherRoot, Root};
pub use asset::Asset;
pub use code::read_code;
pub use contents::ReleaseFile;
pub use evidence::{Evidence, ReleaseBundle, verify_evidence};
pub use installed::{Installed, verify_installed};
pub use kit::{Build, KitCode, KitManifest, Toolchain, verify_kit};
pub use level::{Level, NotaryLog, Signing, identifier};
pub use list::NAMESPACE;
pub use manifest::{Artifact, ReleaseKey, ReleaseManifest, Source};
pub use release::{Download, Release, verify_download, verify_release};
pub use signers::Signer;
pub use versioned::parse_versioned;
