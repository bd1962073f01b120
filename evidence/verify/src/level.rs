//! How far Apple vouches for a Mac's code.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use shimyard_contract::file::{LAUNCHER, PROBE};
use shimyard_macho::{INJECTION_ENTITLEMENTS, Signature};

use crate::{DeveloperId, Root};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// Signed with no certificate, which macOS refuses in a quarantined file.
    AdHoc,
    DeveloperId,
    /// Signed with a Developer ID, and accepted by Apple's notary.
    Notarized,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AdHoc => "signed ad hoc",
            Self::DeveloperId => "signed with a Developer ID, not notarized",
            Self::Notarized => "signed with a Developer ID and notarized",
        })
    }
}

/// How every Mach-O in the release is signed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signing {
    pub level: Level,
    pub team_id: Option<String>,
    /// Whether the certificate's chain ends at Apple's root. `None` without a certificate.
    pub issued_by_apple: Option<bool>,
    /// The notary's name for the submission.
    pub submission: Option<String>,
}

impl Signing {
    pub const AD_HOC: Self =
        Self { level: Level::AdHoc, team_id: None, issued_by_apple: None, submission: None };
}

impl fmt::Display for Signing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.level)?;
        self.team_id.iter().try_for_each(|team| write!(f, " (team {team})"))
    }
}

/// What the signature of one slice was found to be.
#[derive(Debug)]
pub(crate) struct Seal {
    file: String,
    /// `None` for an ad-hoc signature.
    pub(crate) developer_id: Option<DeveloperId>,
    cdhash: String,
}

impl Seal {
    /// One for each slice of the file `name`.
    pub(crate) fn read_all(name: &str, file: &[u8], root: &Root) -> Result<Vec<Self>> {
        let mut seals = Vec::new();
        for slice in shimyard_macho::slices(file)? {
            let signature = slice.signature()?.context("it is not signed")?;
            let file = format!("{name} ({})", slice.arch());
            let developer_id = developer_id(name, &signature, root)
                .with_context(|| format!("{file} is wrongly signed"))?;
            seals.push(Self { file, developer_id, cdhash: signature.cdhash()?.to_string() });
        }
        Ok(seals)
    }

    /// Fails unless it is signed as the release claims. Only Apple's `log` can show notarization.
    pub(crate) fn check(&self, claim: &Signing, log: Option<&NotaryLog>) -> Result<()> {
        let Self { file, developer_id, cdhash } = self;
        let team_id = developer_id.as_ref().map(|it| it.team_id.clone());
        let found = team_id.as_ref().map_or("ad hoc".into(), |team| format!("by the team {team}"));
        ensure!(
            team_id == claim.team_id && team_id.is_none() == (claim.level == Level::AdHoc),
            "{file} is signed {found}, but the release says that it is {claim}"
        );
        if let Some(DeveloperId { root, issued_by_apple: false, .. }) = developer_id {
            ensure!(
                claim.issued_by_apple != Some(true),
                "{file} is signed under the root {root:?}, but the release says that Apple issued \
                 its certificate"
            );
        }
        ensure!(
            log.is_none_or(|log| log.has_ticket(cdhash)),
            "Apple's log has no ticket for {file}"
        );
        Ok(())
    }
}

fn developer_id(name: &str, signature: &Signature<'_>, root: &Root) -> Result<Option<DeveloperId>> {
    if signature.is_ad_hoc() {
        return Ok(None);
    }
    let developer_id = DeveloperId::verify(signature, root)?;
    ensure!(signature.has_hardened_runtime(), "it lacks the hardened runtime");
    let expected: &[&str] =
        if [PROBE, LAUNCHER].contains(&name) { &INJECTION_ENTITLEMENTS } else { &[] };
    check_entitlements(signature, expected)?;
    // macOS keeps a user's grants, such as those of the keychain, under the team and this name.
    let (found, expected) = (signature.identifier()?, identifier(name));
    ensure!(found == expected, "its identifier is {found:?}, not {expected:?}");
    Ok(Some(developer_id))
}

/// What the signature of the file at `path` calls it. One name for both libraries makes the thin
/// one's cdhash that of the other's slice.
pub fn identifier(path: &str) -> &str {
    if path.ends_with(".dylib") { "libshimyard" } else { path.rsplit('/').next().unwrap_or(path) }
}

/// Fails unless it has the sorted keys `expected`, each of them `true`, and no others.
fn check_entitlements(signature: &Signature<'_>, expected: &[&str]) -> Result<()> {
    let mut keys = signature.entitlement_keys()?;
    keys.sort();
    let found = Vec::from_iter(keys.iter().map(|(key, _)| key.as_str()));
    ensure!(found == expected, "its entitlements are {found:?}, not {expected:?}");
    for (key, is_true) in &keys {
        ensure!(*is_true, "its entitlement {key} is not true");
    }
    // Our signer, like Apple's, repeats a program's entitlements in DER, which macOS prefers.
    if let Some(der) = signature.der_entitlements() {
        ensure!(!expected.is_empty(), "it has entitlements in DER, and should have none");
        ensure!(
            Some(der) == der_of(expected).as_deref(),
            "its entitlements in DER are not {expected:?}"
        );
    }
    Ok(())
}

/// The one encoding of sorted `keys` that are all `true`. `None` if it takes over 127 bytes.
fn der_of(keys: &[&str]) -> Option<Vec<u8>> {
    const PLIST: u8 = 0x70;
    const DICTIONARY: u8 = 0xb0;
    const ENTRY: u8 = 0x30;
    const KEY: u8 = 0x0c;
    const VERSION_1: &[u8] = &[0x02, 1, 1];
    const TRUE: &[u8] = &[0x01, 1, 0xff];
    let value = |tag: u8, contents: &[u8]| {
        let length = u8::try_from(contents.len()).ok().filter(|length| *length < 0x80)?;
        Some([&[tag, length], contents].concat())
    };
    let entry = |key: &&str| value(ENTRY, &[&value(KEY, key.as_bytes())?, TRUE].concat());
    let entries = keys.iter().map(entry).collect::<Option<Vec<_>>>()?;
    value(PLIST, &[VERSION_1, &value(DICTIONARY, &entries.concat())?].concat())
}

/// Apple's account of a submission.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NotaryLog {
    pub status: String,
    ticket_contents: Option<Vec<Ticket>>,
}

#[derive(Deserialize)]
struct Ticket {
    #[serde(default)]
    cdhash: String,
}

impl NotaryLog {
    pub fn is_accepted(&self) -> bool {
        self.status == "Accepted"
    }

    pub fn has_ticket(&self, cdhash: &str) -> bool {
        let mut tickets = self.ticket_contents.iter().flatten();
        tickets.any(|ticket| ticket.cdhash.eq_ignore_ascii_case(cdhash))
    }

    pub(crate) fn parse_accepted(json: &str) -> Result<Self> {
        let log: Self = serde_json::from_str(json)?;
        ensure!(log.is_accepted(), "Apple's answer was {:?}", log.status);
        Ok(log)
    }
}
