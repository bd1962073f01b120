//! What the runner asks of a kind of engine. Each kind implements it in a file of its own.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use shimyard_bundle::manifest::{self, ArmKind, Cell, EngineKind, KernelPath, Parser, Test};
use shimyard_machine::Command;

use super::build::Program;
use super::folder::Folder;
use super::options::Options;

/// The text whose logits are scored.
pub(super) const SCORED_TEXT: SupportFile =
    SupportFile { name: "scored-text.txt", text: include_str!("../../scored-text.txt") };

pub(crate) trait Driver: fmt::Debug + Send + Sync {
    fn kind(&self) -> EngineKind;

    fn weights(&self) -> Weights;

    /// Fails for options that it cannot honour.
    fn check_options(&self, options: &Options) -> Result<()>;

    /// The programs that its build must hold to run `test`. Fails for a test that it cannot run.
    fn programs(&self, _test: Test) -> Result<Vec<Program>> {
        Ok(Vec::new())
    }

    /// Checks those of the user's files that are not a build's.
    fn check_files(&self) -> Result<()> {
        Ok(())
    }

    fn support_files(&self) -> &'static [SupportFile] {
        &[]
    }

    /// Compiles the shaders, for an engine that does so as it starts.
    fn warm_up(&self, _programs: &Path) -> Option<Command> {
        None
    }

    /// The process that times `cell`, and what reads its output.
    fn speed(&self, cell: &Cell, context: &Context<'_>) -> (Command, Parser);

    /// Whether `command`, which exited 0, may have dropped the end of `stdout` by chance.
    fn is_cut_short(&self, _command: &Command, _stdout: &str) -> bool {
        false
    }

    /// There for an engine whose logits can be scored.
    fn scorer(&self) -> Option<&dyn Scorer> {
        None
    }

    /// There for an engine that runs the user's own code.
    fn user_code(&self) -> Option<&UserCode> {
        None
    }

    /// Its entry in a manifest, before any build is known.
    fn describe(&self, name: &str, _options: &Options) -> manifest::Engine {
        manifest::Engine::new(name, self.kind())
    }
}

pub(crate) trait Scorer {
    /// Writes the reference logits to `file`.
    fn save(&self, kernels: Kernels, file: &str, context: &Context<'_>) -> Command;

    /// Scores `path` against the logits in `file`.
    fn score(&self, path: KernelPath, file: &str, context: &Context<'_>) -> (Command, Parser);

    /// Kernels on the same device that `path` does not use.
    fn other_kernels(&self, path: KernelPath, context: &Context<'_>) -> Kernels;
}

/// The models that an engine loads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Weights {
    Gguf,
    Safetensors,
    Either,
}

/// How reference logits are computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kernels {
    /// As a measured run computes them.
    Usual(KernelPath),
    Cpu,
    /// On the usual device, in single precision.
    Float32,
}

impl Kernels {
    /// Token by token for a prompt, and a whole prompt for the other paths.
    pub(super) fn of_another_path(path: KernelPath) -> Self {
        Self::Usual(match path {
            KernelPath::Prompt => KernelPath::Generation,
            KernelPath::Generation | KernelPath::SmallBatch => KernelPath::Prompt,
        })
    }
}

/// Code that we know nothing of. Each of its processes gets a fresh copy of the folder, and only
/// the shim's receipts can show whether it was unlocked.
#[derive(Debug)]
pub(crate) struct UserCode {
    pub(crate) folder: Folder,
    /// Ends a process that hangs while it prints.
    pub(crate) time_limit: Duration,
}

/// What one process is told of its machine and its arm.
pub(crate) struct Context<'a> {
    /// The folder of the engine's programs.
    pub(crate) programs: &'a Path,
    /// Holds the support files and the models. A process starts there, unless it is user code.
    pub(crate) workspace: &'a Path,
    /// Relative to `workspace`, and empty if the cell has no model.
    pub(crate) model: String,
    /// Whether the process is for the model's unquantised copy.
    pub(crate) is_unquantised_copy: bool,
    pub(crate) options: Options,
    pub(crate) arm: ArmKind,
    /// `metal-unlock`, in an unlocked arm.
    pub(crate) launcher: Option<&'a Path>,
}

/// A file of ours that an engine's commands expect in the workspace.
pub(crate) struct SupportFile {
    pub(crate) name: &'static str,
    pub(crate) text: &'static str,
}
