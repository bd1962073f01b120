//! The `sign` verb: signs a kit and the Mac's program, and has Apple notarize them.
//!
//! Each signing bears its own timestamp, so it cannot be repeated. The signed files are therefore
//! saved before they are submitted, and a later run with the same code and certificate takes them
//! up where this one stopped.

mod certificate;
mod code;
mod credentials;
mod decrypt;
mod folder;
mod options;
mod secrets;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use shimyard_macho::Arch;
use shimyard_plumbing::Problem;
use shimyard_verify::{Level, identifier, read_code, verify_kit};
use shimyard_workspace::CHECKOUT_VARIABLE;

pub(crate) use self::credentials::Credentials;
pub(crate) use self::folder::Signed;
use self::folder::{Contents, Notarization, Record, Status};
pub(crate) use self::options::{Options, Paths};
use crate::codesign::ad_hoc;
use crate::notary::Notary;
use crate::source::source;

#[derive(clap::Args)]
pub(crate) struct Sign {
    #[command(flatten)]
    paths: Paths,
    /// The source that they were built from; they can then be packed for no other commit
    #[arg(long, value_name = "DIR", env = CHECKOUT_VARIABLE)]
    checkout: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

impl Sign {
    pub(crate) fn run(&self) -> Result<(Record, String)> {
        run(&self.paths, self.checkout.as_deref(), &Credentials::read(&self.options)?)
    }
}

/// Returns the record, and an account of it.
pub(crate) fn run(
    paths: &Paths,
    checkout: Option<&Path>,
    credentials: &Credentials,
) -> Result<(Record, String)> {
    let source = checkout.map(source).transpose()?.flatten();
    let mut record = sign(paths, credentials)?;
    // An earlier signing of the same bytes holds for this commit too.
    if let Some(source) = source {
        (record.commit, record.dirty) = (Some(source.commit), source.dirty);
        record.save(&paths.out)?;
    }
    if let Some(notary) = &credentials.notary
        && record.level != Level::Notarized
    {
        notarize(&paths.out, &mut record, notary, credentials.wait)?;
    }
    let account = describe(&paths.out, &record);
    Ok((record, account))
}

/// Leaves the inputs in `out`, signed by this run or by an earlier one.
fn sign(Paths { kit, program, out }: &Paths, credentials: &Credentials) -> Result<Record> {
    let manifest = verify_kit(kit).with_context(|| {
        Problem::input(format!("{} is not a sound kit", kit.display()), "cargo xtask kit")
    })?;
    check_program(program).with_context(|| {
        Problem::input(
            format!("cannot use the program {}", program.display()),
            "give shimyard as it was built for aarch64-apple-darwin",
        )
    })?;
    folder::check_replaceable(out)?;
    let mut contents = Contents::read(kit, program)?;
    let certificate = credentials.signer.as_ref().map(|signer| signer.describe());

    let digest = contents.digest()?;
    // By the files and not by their record, which whoever changed them could change too.
    let found = Contents::of_signed(out).and_then(|signed| signed.digest()).ok();
    if let Some(earlier) = Record::read(out).ok().filter(|_| found == Some(digest)) {
        // A new shell, without the variables, must not cost the submission.
        ensure!(
            earlier.status() != Some(Status::Waiting) || credentials.notary.is_some(),
            Problem::input(
                format!("{} awaits Apple's verdict, and no notary key is given", out.display()),
                "give the credentials to resume the wait, or delete that folder",
            )
        );
        let is_rejected = earlier.status() == Some(Status::Rejected);
        if certificate.is_some() && earlier.certificate == certificate && !is_rejected {
            tracing::info!(
                "{} already holds this code, signed with this certificate",
                out.display()
            );
            return Ok(earlier);
        }
    }

    for (path, file) in &mut contents.code {
        let identifier = identifier(path);
        *file = match &credentials.signer {
            Some(signer) => {
                tracing::info!("signing {path}");
                code::developer_id(file, identifier, signer, &credentials.timestamp_url)?
            }
            None => ad_hoc(file, identifier)?,
        };
    }
    Record::create(out, &contents, manifest.code.code_digest, certificate)
}

fn check_program(program: &Path) -> Result<()> {
    let file = read_code(program)?;
    let [slice] = &shimyard_macho::slices(&file)?[..] else { bail!("it is a universal file") };
    ensure!(slice.arch() == Arch::ARM64, "it has code for {}", slice.arch());
    ensure!(slice.is_executable(), "it is a library");
    crate::loadable::check(&file)?;
    // A new signature would vouch for whatever damage the old one shows.
    if slice.signature()?.is_some() {
        slice.check_page_hashes()?;
    }
    Ok(slice.code_digest().map(drop)?)
}

fn notarize(out: &Path, record: &mut Record, notary: &Notary, wait: Duration) -> Result<()> {
    let code = Contents::of_signed(out)?.code;
    let submission = match &record.notarization {
        Some(earlier) => earlier.submission.clone(),
        None => {
            let submission = notary.submit(&code)?;
            record.notarization =
                Some(Notarization { submission: submission.clone(), status: Status::Waiting });
            record.save(out)?;
            submission
        }
    };
    let id = &submission.id;
    tracing::info!(
        "waiting up to {} for the verdict on submission {id}; the same command resumes this wait",
        humantime::format_duration(wait)
    );
    let again = format!(
        "run the same command again to resume the wait, or delete {} to submit afresh",
        out.display()
    );
    let log = notary.wait(id, wait).with_context(|| {
        Problem::failure(format!("the wait for submission {id} ended without its log"), &again)
    })?;

    let kept = out.join(folder::LOG);
    if let Err(issues) = log.check(&submission, &code) {
        record.conclude(out, Status::Rejected, &log.bytes)?;
        return Err(issues.context(Problem::failure(
            format!("Apple did not notarize submission {id}"),
            format!("mend that, then run the command again; Apple's log is {}", kept.display()),
        )));
    }
    for warning in log.issues() {
        tracing::info!("{warning}");
    }
    record.conclude(out, Status::Accepted, &log.bytes)
}

fn describe(out: &Path, record: &Record) -> String {
    let signed = match &record.certificate {
        Some(certificate) => format!("signed as {certificate}"),
        None => "signed ad hoc".to_owned(),
    };
    let notarized = match &record.notarization {
        Some(notarization) => format!("notarized in submission {}", notarization.submission.id),
        None => "not notarized".to_owned(),
    };
    format!("{}: {signed}, {notarized}, code digest {}", out.display(), record.code_digest)
}
