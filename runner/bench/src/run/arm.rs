//! An arm on the machine that runs it: gives commands its variables and the shim, and runs them.

use std::path::PathBuf;

use anyhow::Result;
use shimyard_bundle::manifest::{Ending, Parser, Profile, Purpose};
use shimyard_contract::{State, file};
use shimyard_guest::StagedKit;
use shimyard_machine::{Command, Exit};
use shimyard_plumbing::printable_line;

use super::log::Log;
use crate::engine::Context;
use crate::matrix::{Arm, Workload};
use crate::plan::Plan;
use crate::workspace::{Outcome, Workspace};

const MAX_ATTEMPTS: usize = 3;
const MAX_OBSTACLE_BYTES: usize = 4096;
const OBSTACLE_REMEDY: &str = "In a matrix, start `command` with a program that can take the \
    shim, or in a script put \"$SHIMYARD_LAUNCHER\" before the one that uses Metal";

pub(super) struct ArmRunner<'a> {
    pub(super) plan: &'a Plan,
    pub(super) arm: &'a Arm,
    pub(super) workspace: &'a Workspace<'a>,
    /// There when `workspace` is in a guest of this machine.
    pub(super) host: Option<&'a Workspace<'a>>,
    /// There for stock and unlocked arms.
    kit: Option<&'a StagedKit>,
    /// There for unlocked arms.
    launcher: Option<PathBuf>,
}

impl<'a> ArmRunner<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        arm: &'a Arm,
        workspace: &'a Workspace<'a>,
        host: Option<&'a Workspace<'a>>,
        kit: Option<&'a StagedKit>,
    ) -> Self {
        let launcher = kit.filter(|_| arm.profile.is_some()).map(StagedKit::launcher);
        Self { plan, arm, workspace, host, kit, launcher }
    }

    pub(super) fn context(&self, workload: Workload<'_>) -> Context<'_> {
        Context { launcher: self.launcher.as_deref(), ..self.workspace.context(workload, self.arm) }
    }

    /// The program that checks libggml, before the arm's variables are applied.
    pub(super) fn ggml_checker(&self) -> Command {
        match self.kit {
            Some(kit) => Command::new(kit.dir().join(file::PROBE)),
            None => self.plan.ggml_checker.clone(),
        }
    }

    /// The probe as this arm runs it. The host has none.
    pub(super) fn probe(&self) -> Result<Option<Command>> {
        self.kit.map(|kit| self.apply(kit.probe())).transpose()
    }

    /// The values that the shim will read from `command`, which depend on the chip.
    pub(super) fn profile(&self, command: &Command) -> Option<Profile> {
        let variable = |wanted: &std::ffi::CStr| {
            let (_, value) =
                command.variables().find(|(name, _)| name.as_bytes() == wanted.to_bytes())?;
            Some(value?.as_encoded_bytes())
        };
        let claimed = shimyard_contract::Limits::read(variable).ok()?;
        Some(Profile {
            name: self.arm.profile?.to_string(),
            family: claimed.family_max,
            threadgroup_memory: claimed.threadgroup_memory,
            working_set: claimed.working_set_size,
        })
    }

    /// Runs a process of `engine`, and returns whether it gave what it was run for.
    pub(super) async fn run(
        &self,
        log: &mut Log,
        purpose: Purpose,
        engine: &str,
        (command, parser): (Command, Option<Parser>),
    ) -> Result<bool> {
        let command = self.apply(command)?;
        let mut result = self.run_whole(engine, &command).await;
        if let Ok(Outcome { receipts: Some(receipts), .. }) = &mut result
            && !receipts.states.contains(State::Active.name())
        {
            receipts.obstacle = self.obstacle(engine, &command).await;
        }
        log.record(&self.workspace.machine, purpose, (&command, parser), result)
    }

    /// Runs `command` again if it succeeded but lost the end of its output. A crash is never retried.
    async fn run_whole(&self, engine: &str, command: &Command) -> Result<Outcome> {
        let driver = &self.plan.matrix.engines[engine].driver;
        for _ in 1..MAX_ATTEMPTS {
            let outcome = self.workspace.run_engine(engine, command).await?;
            let stdout = String::from_utf8_lossy(&outcome.stdout);
            if outcome.ending != Ending::Code(0) || !driver.is_cut_short(command, &stdout) {
                return Ok(outcome);
            }
            tracing::info!("  {engine}: its output was cut short, so it runs again");
        }
        self.workspace.run_engine(engine, command).await
    }

    /// `command` with the arm's variables. Any inherited injection is replaced or cleared.
    fn apply(&self, command: Command) -> Result<Command> {
        let command = self.with_variables(command);
        match self.kit.zip(self.arm.profile) {
            Some((kit, profile)) => kit.unlock(command, profile),
            None => Ok(command.stock()),
        }
    }

    fn with_variables(&self, command: Command) -> Command {
        self.arm.env.iter().fold(command, |command, (name, value)| command.env(name, value))
    }

    /// What the launcher sees that keeps the shim out of the program of `command`.
    async fn obstacle(&self, engine: &str, command: &Command) -> Option<String> {
        let check = Command::new(self.launcher.as_ref()?).args(["--check", "--"]);
        let check = self.with_variables(check.arg(command.argv().next()?)).stock();
        let output = self.workspace.run_beside(engine, &check).await.ok()?;
        let said = output.stderr.get(..MAX_OBSTACLE_BYTES).unwrap_or(&output.stderr);
        let said = String::from_utf8_lossy(said);
        let obstacle = said.lines().next().filter(|_| output.exit == Exit::Code(1))?;
        let obstacle = obstacle.strip_prefix("metal-unlock: error: ").unwrap_or(obstacle);
        Some(format!("{}. {OBSTACLE_REMEDY}", printable_line(obstacle)))
    }
}
