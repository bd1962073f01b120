//! A temporary folder on one machine, with the engines and models in place to run from it.

mod lock;
mod outcome;
mod staging;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use shimyard_bundle::manifest::{Ending, Receipts};
use shimyard_contract::{State, variable};
use shimyard_machine::{Command, Machine, Os, Output, Process, Scratch};

pub(crate) use lock::EngineLock;
pub(crate) use outcome::Outcome;
use staging::{StagedEngine, Staging, linked};

use crate::engine::{Context, UserCode};
use crate::inputs::Inputs;
use crate::matrix::{Arm, Matrix, Workload, Workloads};
use crate::model::is_gguf;
use crate::tether::{Tether, watched};

/// In the workspace: the copy of a folder that user code starts in, and the shim's receipts.
const COPY: &str = "workload";
const RECEIPTS: &str = "receipts.jsonl";
/// Takes the original, the copy, the receipts, and a flag that makes `cp` clone where it can.
const FRESH_COPY: &str = r#"remove() { [ ! -e "$1" ] || { chmod -R u+rwX "$1"; rm -rf "$1"; }; }
remove "$2"
cp -Rp $4 "$1" "$2" 2>/dev/null || { remove "$2"; cp -Rp "$1" "$2"; }
: >"$3""#;
/// Every process of a workload adds receipts, so they are reduced where they are.
const STATES: &str = r#"grep -ao ',"state":"[a-z-]*"' "$1" | sort -u"#;

pub(crate) struct Workspace<'a> {
    pub(crate) machine: Machine,
    matrix: &'a Matrix,
    pub(crate) inputs: &'a Inputs,
    scratch: Scratch,
    engines: BTreeMap<String, StagedEngine>,
    cores: u32,
    lock: Option<&'a EngineLock>,
    /// The files of logits that have been saved here.
    pub(crate) logits: RefCell<HashSet<String>>,
}

impl<'a> Workspace<'a> {
    /// Copies to `machine` whatever it lacks of `workloads`.
    pub(crate) async fn prepare(
        machine: &Machine,
        matrix: &'a Matrix,
        inputs: &'a Inputs,
        workloads: &Workloads<'_>,
    ) -> Result<Self> {
        let scratch = machine.scratch().await?;
        let mut staging = Staging::new(machine, matrix, inputs, scratch.path());
        let engines = staging.engines(workloads).await?;
        staging.models(workloads).await?;

        let cores = Command::new("getconf").arg("_NPROCESSORS_ONLN").stock();
        let cores = machine.capture(&cores).await?.text()?;
        let cores = cores.trim().parse().context("cannot count the machine's cores")?;
        let (machine, logits) = (machine.clone(), RefCell::default());
        Ok(Self { machine, matrix, inputs, scratch, engines, cores, lock: None, logits })
    }

    /// Has every engine that runs on this machine hold `lock`.
    pub(crate) fn holding(self, lock: &'a EngineLock) -> Self {
        Self { lock: self.machine.is_local().then_some(lock), ..self }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.scratch.path()
    }

    /// The command that compiles `engine`'s shaders, if it has one.
    pub(crate) fn warm_up(&self, engine: &str) -> Option<Command> {
        self.matrix.engines[engine].driver.warm_up(&self.engines[engine].programs)
    }

    /// What a driver needs to write a command for `workload` on `arm`.
    pub(crate) fn context(&self, workload: Workload<'_>, arm: &Arm) -> Context<'_> {
        let engine = &self.matrix.engines[workload.engine];
        let files = self.inputs.model(workload.model, engine.driver.weights());
        let gguf = files.iter().find(|file| is_gguf(&file.name)).map_or("", |file| &file.name);
        let mut options = engine.options.overridden_by(&arm.options);
        // llama.cpp's threads spin, so one more than there are cores ruins the figure.
        options.threads = options.threads.map(|threads| threads.min(self.cores));
        Context {
            programs: &self.engines[workload.engine].programs,
            workspace: self.folder(),
            model: if files.is_empty() { String::new() } else { linked(workload.model, gguf) },
            options,
            arm: arm.kind,
            launcher: None,
            is_unquantised_copy: false,
        }
    }

    /// The same for the model's unquantised copy.
    pub(crate) fn context_of_copy(&self, workload: Workload<'_>, arm: &Arm) -> Context<'_> {
        let mut context = Context { is_unquantised_copy: true, ..self.context(workload, arm) };
        let weights = self.matrix.engines[workload.engine].driver.weights();
        if let Some(copy) = self.inputs.copy(workload.model, weights) {
            context.model = linked(workload.model, &copy.name);
        }
        context
    }

    /// The libggml of `engine` on this machine.
    pub(crate) fn ggml(&self, engine: &str) -> Option<PathBuf> {
        Some(self.engines[engine].programs.join(self.inputs.engine(engine)?.ggml()?))
    }

    /// Runs a short command of our own. An error, here and below, is the machine's.
    pub(crate) async fn run(&self, command: &Command) -> Result<Outcome> {
        Ok(Outcome::of(self.machine.capture(command).await?, self.matrix.stall_limit))
    }

    /// Runs a process of `engine`. Only the arguments and variables of `command` count.
    pub(crate) async fn run_engine(&self, engine: &str, command: &Command) -> Result<Outcome> {
        let user_code = self.matrix.engines[engine].driver.user_code();
        if let Some((code, folder)) = user_code.zip(self.engines[engine].folder.as_deref()) {
            return self.run_user_code(engine, code, folder, command).await;
        }
        Ok(Outcome::of(self.run_beside(engine, command).await?, self.matrix.stall_limit))
    }

    /// Runs `command` in the folder, and with the `PATH`, that processes of `engine` have.
    pub(crate) async fn run_beside(&self, engine: &str, command: &Command) -> Result<Output> {
        Tether::collect(self.spawn(&self.placed(engine, command)).await?).await
    }

    fn placed(&self, engine: &str, command: &Command) -> Command {
        let staged = &self.engines[engine];
        let dir = if staged.folder.is_some() { self.path(COPY) } else { self.folder().to_owned() };
        // A stock guest can be a thousand times slower than its host, so it is silence that is timed.
        let command = watched(command, &staged.tools, &self.machine);
        command.current_dir(dir).silence_deadline(self.matrix.stall_limit)
    }

    async fn run_user_code(
        &self,
        engine: &str,
        code: &UserCode,
        folder: &Path,
        command: &Command,
    ) -> Result<Outcome> {
        let receipts = self.path(RECEIPTS);
        let clone = if self.machine.os() == Os::MacOs { "-c" } else { "" };
        let copy = Command::script(FRESH_COPY).arg(folder).arg(self.path(COPY)).arg(&receipts);
        let copy = copy.arg(clone).stock().deadline(self.matrix.stall_limit.max(code.time_limit));
        if let Err(error) = self.machine.capture(&copy).await?.text() {
            let reason = format!("its folder cannot be copied: {error:#}");
            return Ok(Outcome::without_output(Ending::NotStarted(reason)));
        }

        let command = self.placed(engine, &command.clone().env(variable::RECEIPT, &receipts));
        let process = self.spawn(&command.deadline(code.time_limit)).await?;
        let (output, elapsed) = Tether::time(process).await?;

        let states = self.machine.capture(&Command::script(STATES).arg(receipts).stock()).await?;
        let states = String::from_utf8_lossy(&states.stdout);
        let states = states.lines().filter_map(State::of_receipt).map(|it| it.name().to_owned());
        let receipts = Some(Receipts { states: states.collect(), obstacle: None });
        let outcome = Outcome::of(output, self.matrix.stall_limit);
        Ok(Outcome { elapsed: Some(elapsed), receipts, ..outcome })
    }

    async fn spawn(&self, command: &Command) -> Result<Process> {
        let _inherited = self.lock.map(EngineLock::inheritable).transpose()?;
        self.machine.spawn(command).await
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }
}
