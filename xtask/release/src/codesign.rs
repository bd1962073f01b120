//! Writes the signatures of Mach-O files, and joins slices.

use anyhow::{Context, Result, ensure};
use apple_codesign::{MachOSigner, SettingsScope, SigningSettings, UniversalBinaryBuilder};
use shimyard_macho::slices;

/// `file` with an ad-hoc signature in place of any that it had. The same code gives the same bytes.
pub(crate) fn ad_hoc(file: &[u8], identifier: &str) -> Result<Vec<u8>> {
    let mut settings = SigningSettings::default();
    settings.set_binary_identifier(SettingsScope::Main, identifier);
    sign(file, &settings).with_context(|| format!("cannot sign {identifier}"))
}

pub(crate) fn sign(file: &[u8], settings: &SigningSettings<'_>) -> Result<Vec<u8>> {
    // Our own reader goes first: it turns a truncated file into an error, where the signer panics.
    let digests = |file| -> Result<Vec<_>> {
        slices(file)?.iter().map(|slice| Ok(slice.code_digest()?)).collect()
    };
    let before = digests(file)?;
    let mut signed = Vec::new();
    MachOSigner::new(file)?.write_signed_binary(settings, &mut signed)?;
    ensure!(digests(&signed)? == before, "signing changed its code");
    Ok(signed)
}

/// One file that holds all of `thin`: a universal one, unless there is only one.
pub(crate) fn join(thin: &[&[u8]]) -> Result<Vec<u8>> {
    if let [only] = thin {
        return Ok(only.to_vec());
    }
    let mut builder = UniversalBinaryBuilder::default();
    for slice in thin {
        builder.add_binary(slice)?;
    }
    let mut universal = Vec::new();
    builder.write(&mut universal)?;
    Ok(universal)
}
