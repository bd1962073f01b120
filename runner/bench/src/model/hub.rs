//! A model on Hugging Face, fetched by its own client so that the user's settings and cache apply.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use shimyard_machine::{Command, Event, Machine, Output};
use shimyard_pins::Cache;
use shimyard_plumbing::{Problem, Sha256, write_file};

use super::file::{ModelFile, is_gguf};
use super::shards;
use crate::blocking::blocking;
use crate::tether::{Tether, watched};

/// The lock file's Python for downloading and converting.
pub(crate) const PYTHON_TOOL: &str = "models";
const FETCH: &str = include_str!("../../python/fetch.py");
/// The client reports every five seconds while bytes arrive.
const STALL_LIMIT: Duration = Duration::from_secs(15 * 60);
const MAX_KEPT_OUTPUT: usize = 1 << 20;
const MAX_FILES: usize = 1000;
const RECEIPT_FORMAT: u32 = 1;

#[derive(Debug, Clone)]
pub(crate) struct HubModel {
    pub(crate) repo: String,
    pub(crate) revision: String,
    /// Empty for the whole of a safetensors model.
    files: Vec<FilePin>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a file such as { name = \"model.gguf\" }")]
pub(crate) struct FilePin {
    name: String,
    sha256: Option<Sha256>,
    size: Option<u64>,
}

/// Where a finished download put the files, so that later runs need neither Python nor a network.
#[derive(Serialize, Deserialize)]
struct Receipt {
    format: u32,
    files: Vec<(String, PathBuf)>,
}

/// A line from `python/fetch.py`.
#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Report {
    Progress { done: u64, total: Option<u64> },
    File { name: String, path: PathBuf },
    Failure { cause: String, remedy: String, bad_input: bool },
}

impl FilePin {
    pub(super) fn named(name: &str) -> Self {
        Self { name: name.to_owned(), sha256: None, size: None }
    }
}

impl HubModel {
    pub(crate) fn new(repo: &str, revision: &str, listed: &[FilePin]) -> Result<Self> {
        let repo = repository(repo)?;
        ensure!(
            revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit()),
            Problem::input(
                format!("the revision {revision:?} is not a commit, so it could change"),
                "give the 40-digit commit from the repository's history",
            )
        );
        Self::at(repo, &revision.to_ascii_lowercase(), listed)
    }

    /// At any revision, even one that moves.
    pub(super) fn at(repo: &str, revision: &str, listed: &[FilePin]) -> Result<Self> {
        let repo = repository(repo)?;
        let mut files: Vec<FilePin> = Vec::new();
        let mut seen = HashSet::new();
        // Naming every shard of a model is usual, and each of them stands for them all.
        let is_new = |pin: &&FilePin| seen.insert(shards::first(&pin.name));
        for name in listed.iter().filter(is_new).flat_map(|pin| shards::of(&pin.name)) {
            let stays_inside =
                Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(
                stays_inside && !name.is_empty(),
                Problem::input(
                    format!("{name:?} is not a file of a repository"),
                    "correct `files`"
                )
            );
            let pin = listed.iter().find(|pin| pin.name == name).cloned();
            files.push(pin.unwrap_or(FilePin { name, sha256: None, size: None }));
            ensure!(
                files.len() <= MAX_FILES,
                Problem::input(format!("it has over {MAX_FILES} files"), "correct `files`")
            );
        }
        Ok(Self { repo: repo.to_owned(), revision: revision.to_owned(), files })
    }

    pub(crate) fn is_downloaded(&self, cache: &Cache) -> bool {
        self.downloaded(cache).is_some()
    }

    pub(super) fn is_gguf(&self) -> bool {
        self.files.iter().any(|pin| is_gguf(&pin.name))
    }

    pub(super) fn key(&self) -> Sha256 {
        let names: Vec<_> = self.files.iter().map(|pin| pin.name.as_str()).collect();
        Sha256::of(format!("{}\n{}\n{}", self.repo, self.revision, names.join("\n")))
    }

    pub(super) fn bytes(&self, cache: &Cache) -> Option<u64> {
        match self.downloaded(cache) {
            Some(files) => files.iter().map(|(_, path)| Some(path.metadata().ok()?.len())).sum(),
            None if self.files.is_empty() => None,
            None => self.files.iter().try_fold(0, |sum: u64, pin| sum.checked_add(pin.size?)),
        }
    }

    pub(super) async fn fetch(&self, cache: &Cache) -> Result<Vec<ModelFile>> {
        let files = match self.downloaded(cache) {
            Some(files) => files,
            None => self.download(cache).await?,
        };
        let (pins, cache) = (self.files.clone(), cache.clone());
        let check = move |(name, path): (String, PathBuf)| {
            let pinned = pins.iter().find(|pin| pin.name == name).and_then(|pin| pin.sha256);
            ModelFile::checked(&name, path, pinned, &cache)
        };
        blocking(move || files.into_iter().map(check).collect()).await
    }

    fn receipt(&self, cache: &Cache) -> PathBuf {
        cache.root().join("models").join(format!("{}.json", self.key().short()))
    }

    fn downloaded(&self, cache: &Cache) -> Option<Vec<(String, PathBuf)>> {
        let receipt: Receipt =
            serde_json::from_slice(&fs_err::read(self.receipt(cache)).ok()?).ok()?;
        let is_whole = receipt.files.iter().all(|(_, path)| path.is_file());
        (receipt.format == RECEIPT_FORMAT && is_whole).then_some(receipt.files)
    }

    async fn download(&self, cache: &Cache) -> Result<Vec<(String, PathBuf)>> {
        let files = self.run_client(cache, None).await?;
        ensure!(
            has_weights(&files),
            Problem::input("no weights came", "for a GGUF, name the file in `files`")
        );
        let receipt = Receipt { format: RECEIPT_FORMAT, files };
        write_file(self.receipt(cache), serde_json::to_vec(&receipt)?)?;
        Ok(receipt.files)
    }

    /// Downloads into the user's own Hugging Face cache, or else into the one at `into`.
    pub(super) async fn run_client(
        &self,
        cache: &Cache,
        into: Option<&Path>,
    ) -> Result<Vec<(String, PathBuf)>> {
        let tools = cache.clone();
        let python = blocking(move || tools.tool(PYTHON_TOOL)).await?.join("bin/python3");
        let pins = self.files.iter().map(|pin| {
            format!("{}={}", pin.name, pin.sha256.map(String::from).unwrap_or_default())
        });
        let fetch = Command::new(python).args(["-I", "-c", FETCH, &self.repo, &self.revision]);
        let fetch = into.into_iter().fold(fetch, |it, folder| it.env("HF_HUB_CACHE", folder));
        let machine = Machine::local();
        let command = watched(&fetch.args(pins).stock(), "".as_ref(), &machine);

        tracing::info!("fetching {}", self.repo);
        let mut process = machine.spawn(&command.silence_deadline(STALL_LIMIT)).await?;
        let tether = Tether::start(&mut process).await;
        let (mut files, mut pending, mut stderr) = (Vec::new(), Vec::new(), Vec::new());
        let exit = loop {
            match process.next().await? {
                Event::Stdout(bytes) => pending.extend(bytes),
                Event::Stderr(bytes) => stderr.extend(bytes),
                Event::Exit(exit) => break exit,
            }
            ensure!(pending.len() + stderr.len() <= MAX_KEPT_OUTPUT, "the client printed too much");
            while let Some(end) = pending.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = pending.drain(..=end).collect();
                files.extend(serde_json::from_slice::<Report>(&line)?.into_file()?);
            }
        };
        tether.release().await;
        Output { exit, stdout: pending, stderr }.text().context(Problem::failure(
            "Hugging Face's client failed",
            "check the network, then run the command again; the download resumes",
        ))?;
        Ok(files)
    }
}

pub(super) fn has_weights(files: &[(String, PathBuf)]) -> bool {
    files.iter().any(|(name, _)| is_gguf(name) || name.ends_with(".safetensors"))
}

/// `OWNER/NAME`, also from the address of any page of that repository.
pub(super) fn repository(written: &str) -> Result<&str, Problem> {
    let text = written.trim();
    let text = text.split_once("://").map_or(text, |(_, address)| address);
    let text = text.strip_prefix("www.").unwrap_or(text);
    let hosts = ["huggingface.co/", "hf.co/"];
    let path = hosts.iter().find_map(|host| text.strip_prefix(host));
    let name = path.map_or(written.trim(), |path| {
        let ends = ["/tree/", "/blob/", "/resolve/", "/commit/", "?", "#"];
        ends.iter().fold(path, |path, end| path.split_once(end).map_or(path, |(name, _)| name))
    });
    let name = name.trim_end_matches('/').trim_end_matches(".git");
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    (name.split('/').count() <= 2 && name.split('/').all(is_word)).then_some(name).ok_or_else(
        || {
            Problem::input(
                format!("{written:?} is not a repository on Hugging Face"),
                "write OWNER/NAME, and for another server set HF_ENDPOINT",
            )
        },
    )
}

impl Report {
    /// Logs progress, and turns a failure into an error.
    fn into_file(self) -> Result<Option<(String, PathBuf)>> {
        match self {
            Self::Progress { done: 0, .. } => {}
            Self::Progress { done, total } => {
                let total = total.map_or("an unknown size".into(), |it| ByteSize(it).to_string());
                tracing::info!("  {} of {total}", ByteSize(done));
            }
            Self::File { name, path } => {
                tracing::info!("  {name} ({})", ByteSize(fs_err::metadata(&path)?.len()));
                return Ok(Some((name, path)));
            }
            Self::Failure { cause, remedy, bad_input: true } => {
                bail!(Problem::input(cause, remedy))
            }
            Self::Failure { cause, remedy, .. } => bail!(Problem::failure(cause, remedy)),
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_may_be_given_as_any_of_its_addresses() {
        for written in [
            " a/b.c/ ",
            "huggingface.co/a/b.c",
            "https://hf.co/a/b.c.git",
            "https://www.huggingface.co/a/b.c/tree/main",
            "https://huggingface.co/a/b.c/resolve/main/q4/m.gguf?download=true",
            "https://huggingface.co/a/b.c?show_file_info=m.gguf",
        ] {
            assert_eq!(repository(written).unwrap(), "a/b.c", "{written}");
        }
        for written in ["", "a/b/c", "a b", "https://example.org/a", "https://huggingface.co/"] {
            assert!(repository(written).is_err(), "{written}");
        }
    }

    #[test]
    fn each_shard_comes_once_with_its_own_pin_and_an_absurd_count_is_refused() {
        let new = |names: &[&str]| {
            let pin = |name: &&str| FilePin { name: name.to_string(), sha256: None, size: Some(1) };
            HubModel::new("a/b", &"0".repeat(40), &names.iter().map(pin).collect::<Vec<_>>())
        };
        let files = new(&["m-00003-of-00003.gguf", "m-00001-of-00003.gguf"]).unwrap().files;
        assert_eq!(files.iter().map(|pin| pin.size).collect::<Vec<_>>(), [Some(1), None, Some(1)]);
        let error = new(&["m-00001-of-99999.gguf"]).unwrap_err();
        assert_eq!(error.to_string(), "it has over 1000 files");
    }
}
