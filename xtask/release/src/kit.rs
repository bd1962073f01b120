//! Turns the thin files that `shim/build.sh` writes into a signed kit.

use std::path::Path;

use anyhow::{Context, Result, bail};
use shimyard_contract::file::{KIT, LAUNCHER, LIBRARY, PROBE, THIN_LIBRARY};
use shimyard_plumbing::{Problem, write_file};
use shimyard_verify::{Build, KitCode, KitManifest, Toolchain, identifier, read_code, verify_kit};

use crate::staging::{Layout, Staging};
use crate::{codesign, files, loadable, replaceable};

/// Each file of the kit, and a thin file that goes into it.
const PARTS: [(&str, &str); 6] = [
    (LIBRARY, "libshimyard.arm64.dylib"),
    (LIBRARY, "libshimyard.arm64e.dylib"),
    (LIBRARY, "libshimyard.x86_64.dylib"),
    (THIN_LIBRARY, "libshimyard.arm64.dylib"),
    (PROBE, PROBE),
    (LAUNCHER, LAUNCHER),
];

/// The files that hold no code.
pub(crate) const DOCUMENTS: [&str; 2] = [KitManifest::FILE, files::LICENSE];

const LAYOUT: Layout = Layout { check: check_replaceable, records: &[KitManifest::FILE] };

pub(crate) fn assemble(
    slices: &Path,
    out: &Path,
    build: Build,
    toolchain: Toolchain,
) -> Result<KitManifest> {
    let (parts, unsigned) = read_parts(slices).with_context(|| {
        Problem::input(
            format!("{} does not hold the kit's slices", slices.display()),
            "give the folder that shim/build.sh wrote",
        )
    })?;
    check_replaceable(out)?;
    let staged = Staging::new(out, &LAYOUT)?;
    for name in KIT {
        let thin: Vec<&[u8]> =
            parts.iter().filter(|(file, _)| *file == name).map(|(_, bytes)| &bytes[..]).collect();
        let signed = codesign::ad_hoc(&codesign::join(&thin)?, identifier(name))?;
        files::write_executable(&staged.path().join(name), &signed)?;
    }
    files::write_license(staged.path())?;

    // The digests are those from before signing, so the check below shows that it changed no code.
    let version = crate::version::VERSION.to_owned();
    let manifest =
        KitManifest { format: KitManifest::FORMAT, version, build, toolchain, code: unsigned };
    let json = serde_json::to_string_pretty(&manifest)? + "\n";
    write_file(staged.path().join(KitManifest::FILE), json)?;
    verify_kit(staged.path())
        .context(Problem::failure("the new kit fails its checks", "build the slices again"))?;
    staged.commit()?;
    Ok(manifest)
}

/// Fails if `kit` holds anything but the code that its `kit.json` describes, however that is signed.
pub(crate) fn check_replaceable(kit: &Path) -> Result<()> {
    let manifest = KitManifest::read(kit).ok();
    replaceable::check(kit, |name, path| {
        let Some(manifest) = &manifest else { return false };
        let Ok(content) = read_code(path) else { return false };
        match name {
            KitManifest::FILE => true,
            files::LICENSE => content == files::LICENSE_TEXT,
            _ => KitCode::slices_of(&content)
                .is_ok_and(|slices| manifest.code.files.get(name) == Some(&slices)),
        }
    })
}

/// Sets the modes afresh, since a kit that came as a CI artifact has lost them.
pub(crate) fn copy(kit: &Path, to: &Path) -> Result<()> {
    for name in KIT {
        files::write_executable(&to.join(name), &read_code(&kit.join(name))?)?;
    }
    for name in DOCUMENTS {
        write_file(to.join(name), fs_err::read(kit.join(name))?)?;
    }
    Ok(())
}

/// The code in `folder`, which is a kit or the slices for one.
pub(crate) fn code(folder: &Path) -> Result<KitCode> {
    let is_kit = folder.join(LIBRARY).exists();
    let code =
        if is_kit { KitCode::read(folder) } else { read_parts(folder).map(|(_, code)| code) };
    code.with_context(|| {
        Problem::input(
            format!("cannot read the code in {}", folder.display()),
            "give a kit's folder, or the one that shim/build.sh wrote",
        )
    })
}

type Parts = Vec<(&'static str, Vec<u8>)>;

fn read_parts(slices: &Path) -> Result<(Parts, KitCode)> {
    let mut parts = Vec::new();
    for (file, thin) in PARTS {
        let bytes = read_code(&slices.join(thin))?;
        check_thin(&bytes).with_context(|| format!("{thin} is unusable"))?;
        parts.push((file, bytes));
    }
    let code = KitCode::of(&parts)?;
    Ok((parts, code))
}

fn check_thin(file: &[u8]) -> Result<()> {
    let [slice] = &shimyard_macho::slices(file)?[..] else { bail!("it is not a thin file") };
    slice.code_digest()?;
    loadable::check(file)
}
