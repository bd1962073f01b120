//! An embedded code signature: its flags, its entitlements and its hashes.

use std::fmt;

use object::read::macho::{CodeDirectory, CodeSignatureBlob};
use object::{BigEndian as BE, LittleEndian as LE, macho};
use quick_xml::events::Event;
use sha2::{Digest, Sha256};

use crate::{Error, Result, ensure, text};

/// The most parts in one signature. Apple defines about twenty.
const MAX_BLOBS: usize = 32;

/// What a program under the hardened runtime needs before dyld will inject a library into it.
pub const INJECTION_ENTITLEMENTS: [&str; 2] = [
    "com.apple.security.cs.allow-dyld-environment-variables",
    "com.apple.security.cs.disable-library-validation",
];

/// The name by which macOS and Apple's notary know a signed slice: 40 hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CdHash([u8; 20]);

impl fmt::Display for CdHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

#[derive(Debug)]
pub struct Signature<'a> {
    /// Everything before the signature.
    pub(crate) code: &'a [u8],
    pub(crate) ends_the_slice: bool,
    blobs: Vec<CodeSignatureBlob<'a>>,
    directory: CodeDirectory<'a>,
    directory_bytes: &'a [u8],
}

impl<'a> Signature<'a> {
    pub(crate) fn parse(slice: &'a [u8], place: &macho::LinkeditDataCommand<LE>) -> Result<Self> {
        let signature = place.code_signature(LE, slice)?;
        ensure(signature.index().len() <= MAX_BLOBS, "its signature has more than 32 parts")?;
        let blobs: Vec<_> = signature.blobs().collect::<object::Result<_>>()?;
        let directory_bytes = blobs
            .iter()
            .find(|blob| blob.slot() == macho::CSSLOT_CODEDIRECTORY)
            .ok_or_else(|| Error::new("its signature has no code directory"))?
            .data();
        let directory = CodeDirectory::parse(directory_bytes)?;
        let (code, rest) = slice
            .split_at_checked(place.dataoff.get(LE) as usize)
            .ok_or_else(|| Error::new("its signature is outside it"))?;
        let ends_the_slice = rest.len() == place.datasize.get(LE) as usize;
        Ok(Self { code, ends_the_slice, blobs, directory, directory_bytes })
    }

    pub fn identifier(&self) -> Result<&'a str> {
        text(self.directory.ident()?)
    }

    pub fn team_id(&self) -> Result<Option<&'a str>> {
        self.directory.team_id()?.map(text).transpose()
    }

    /// Signed without a certificate.
    pub fn is_ad_hoc(&self) -> bool {
        self.has_flag(macho::CS_ADHOC)
    }

    /// The certificate's signature over [`Self::code_directory`], as CMS. It is not checked here.
    pub fn cms(&self) -> Option<&'a [u8]> {
        // An ad-hoc signer leaves the part in place, empty.
        Some(self.blob(macho::CSSLOT_SIGNATURESLOT)?.contents()).filter(|cms| !cms.is_empty())
    }

    /// The part that holds the flags, the team ID and every hash.
    pub fn code_directory(&self) -> &'a [u8] {
        self.directory_bytes
    }

    /// Every code directory: a signer may write one for each kind of hash.
    pub fn code_directories(&self) -> Vec<&'a [u8]> {
        let directories = self.blobs.iter().filter(|it| !matches!(it.code_directory(), Ok(None)));
        directories.map(CodeSignatureBlob::data).collect()
    }

    /// The start of the hash of the SHA-256 code directory.
    pub fn cdhash(&self) -> Result<CdHash> {
        for blob in &self.blobs {
            let Some(directory) = blob.code_directory()? else { continue };
            if directory.header().hash_type == macho::CS_HASHTYPE_SHA256 {
                let hash = Sha256::digest(blob.data());
                return Ok(CdHash(std::array::from_fn(|index| hash[index])));
            }
        }
        Err(Error::new("its signature has no SHA-256 hashes"))
    }

    /// Flagged so that dyld ignores every `DYLD_*` variable, whatever the entitlements.
    pub fn is_restricted(&self) -> bool {
        self.has_flag(macho::CS_RESTRICT)
    }

    pub fn has_hardened_runtime(&self) -> bool {
        self.has_flag(macho::CS_RUNTIME)
    }

    /// Asks for library validation by its own flag. The hardened runtime implies it without one.
    pub fn requires_library_validation(&self) -> bool {
        self.has_flag(macho::CS_REQUIRE_LV)
    }

    /// The entitlements whose value is `true`.
    pub fn entitlements(&self) -> Result<Vec<String>> {
        let keys = self.entitlement_keys()?.into_iter();
        Ok(keys.filter_map(|(key, is_true)| is_true.then_some(key)).collect())
    }

    /// Every entitlement, and whether its value is `true`. A string or a list can grant as much.
    pub fn entitlement_keys(&self) -> Result<Vec<(String, bool)>> {
        let Some(blob) = self.blob(macho::CSSLOT_ENTITLEMENTS) else { return Ok(Vec::new()) };
        outer_keys(blob.contents())
            .map_err(|error| Error::new(format!("its entitlements are malformed: {error}")))?
            .ok_or_else(|| Error::new("its entitlements are not a dictionary in XML"))
    }

    /// A second statement of the entitlements, which need not agree with the XML.
    pub fn der_entitlements(&self) -> Option<&'a [u8]> {
        Some(self.blob(macho::CSSLOT_DER_ENTITLEMENTS)?.contents())
    }

    pub(crate) fn check_hashes(&self) -> Result<()> {
        ensure(self.ends_the_slice, "there are bytes after its signature")?;
        let mut is_checked = false;
        for blob in &self.blobs {
            let Some(directory) = blob.code_directory()? else { continue };
            match directory.header().hash_type {
                // Kept for old systems, and ignored by any that also finds SHA-256.
                macho::CS_HASHTYPE_SHA1 => continue,
                macho::CS_HASHTYPE_SHA256 => is_checked = true,
                _ => return Err(Error::new("its signature uses a hash other than SHA-256")),
            }
            self.check_pages(&directory)?;
            self.check_blobs(&directory)?;
        }
        ensure(is_checked, "its signature has no SHA-256 hashes")
    }

    fn check_pages(&self, directory: &CodeDirectory<'_>) -> Result<()> {
        let header = directory.header();
        ensure((12..=16).contains(&header.page_size), "its signature has an unusual page size")?;
        let pages = self.code.chunks(1 << header.page_size);
        let covers_all = directory.code_limit() == self.code.len() as u64
            && header.n_code_slots.get(BE) as usize == pages.len();
        ensure(covers_all, "its signature does not cover exactly the bytes before it")?;
        for (index, page) in (0..).zip(pages) {
            if directory.code_hash(index)? != &Sha256::digest(page)[..] {
                return Err(Error::new(format!("page {index} has changed since it was signed")));
            }
        }
        Ok(())
    }

    /// Requirements, entitlements and constraints are each hashed into a slot of their own.
    fn check_blobs(&self, directory: &CodeDirectory<'_>) -> Result<()> {
        let embedded = [macho::CSSLOT_REQUIREMENTS.0, macho::CSSLOT_ENTITLEMENTS.0]
            .into_iter()
            .chain(macho::CSSLOT_DER_ENTITLEMENTS.0..=macho::CSSLOT_LIBRARY_CONSTRAINT.0);
        for slot in embedded.map(macho::CsSlot) {
            let signed = directory.special_hash(slot).ok().filter(|hash| *hash != [0; 32]);
            let found = self.blob(slot).map(|blob| Sha256::digest(blob.data()));
            let is_same = signed == found.as_ref().map(|hash| &hash[..]);
            ensure(is_same, "its requirements or entitlements have changed since it was signed")?;
        }
        Ok(())
    }

    fn has_flag(&self, flag: macho::CsFlags) -> bool {
        self.directory.header().flags.get(BE).contains(flag)
    }

    fn blob(&self, slot: macho::CsSlot) -> Option<&CodeSignatureBlob<'a>> {
        self.blobs.iter().find(|blob| blob.slot() == slot)
    }
}

/// The keys of a property list's outer dictionary, if it has one, and whether each is `<true/>`.
fn outer_keys(plist: &[u8]) -> quick_xml::Result<Option<Vec<(String, bool)>>> {
    let mut reader = quick_xml::Reader::from_reader(plist);
    reader.config_mut().expand_empty_elements = true;
    let (mut keys, mut is_after_key, mut is_inside) = (Vec::new(), false, false);
    loop {
        match reader.read_event()? {
            Event::Eof => return Ok(is_inside.then_some(keys)),
            Event::Start(tag) => match tag.name().0 {
                "plist" => {}
                "dict" if !is_inside => is_inside = true,
                "key" => {
                    keys.push((reader.read_text(tag.name())?.to_string(), false));
                    is_after_key = true;
                }
                value => {
                    if is_after_key && let Some((_, is_true)) = keys.last_mut() {
                        *is_true = value == "true";
                    }
                    is_after_key = false;
                    reader.read_to_end(tag.name())?;
                }
            },
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_of_the_outer_dictionary_is_an_entitlement_and_no_other() {
        let plist = br#"<?xml version="1.0" encoding="UTF-8"?>
            <!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "PropertyList-1.0.dtd">
            <plist version="1.0"><dict>
                <key>on</key> <!-- a comment --> <true/>
                <key>off</key><false/>
                <!-- <key>commented</key><true/> -->
                <key>outer</key><dict><key>inner</key><true/></dict>
                <key>list</key><array><true/></array>
                <key>long-form</key><true></true>
            </dict></plist>"#;
        let keys =
            [("on", true), ("off", false), ("outer", false), ("list", false), ("long-form", true)];
        assert_eq!(outer_keys(plist).unwrap().unwrap(), keys.map(|(key, on)| (key.into(), on)));
        assert_eq!(outer_keys(b"bplist00").unwrap(), None);
    }
}
