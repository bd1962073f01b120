//! Any workload: the user's own command, which prints its samples and checks as JSON lines.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use shimyard_bundle::manifest::{self, Cell, EngineKind, Parser};
use shimyard_machine::Command;
use shimyard_plumbing::{Problem, bounded};

use super::driver::{Context, Driver, UserCode, Weights};
use super::folder::Folder;
use super::options::Options;

/// More than any system reads of a script's first line.
const MAX_SHEBANG_BYTES: u64 = 1024;

#[derive(Debug)]
pub(crate) struct UserCommand {
    pub(crate) program: String,
    pub(crate) args: Vec<String>,
    pub(crate) tolerance: f64,
    pub(crate) code: UserCode,
}

impl Driver for UserCommand {
    fn kind(&self) -> EngineKind {
        EngineKind::Command
    }

    fn weights(&self) -> Weights {
        Weights::Either
    }

    fn check_options(&self, options: &Options) -> Result<()> {
        ensure!(
            options.score_args.is_empty(),
            Problem::input(
                "a command prints its own checks, so it takes no `score_args`",
                "remove the key, or keep the arm to other engines with `engines`",
            )
        );
        Ok(())
    }

    fn check_files(&self) -> Result<()> {
        self.code.folder.check()?;
        // Any other program is looked for on the machine that runs it.
        let is_in_folder = self.program.contains('/') && Path::new(&self.program).is_relative();
        match &self.code.folder {
            Folder::Local(folder) if is_in_folder => check_program(folder, &self.program),
            _ => Ok(()),
        }
    }

    fn speed(&self, cell: &Cell, context: &Context<'_>) -> (Command, Parser) {
        let command = Command::new(&self.program)
            .args(self.args.iter().chain(&context.options.args))
            .env("SHIMYARD_ARM", context.arm.to_string())
            .env("SHIMYARD_REPEATS", cell.repeats.unwrap_or(1).to_string())
            .env("SHIMYARD_LAUNCHER", context.launcher.unwrap_or(Path::new("/usr/bin/env")));
        let command = match context.options.threads {
            Some(threads) => command.env("SHIMYARD_THREADS", threads.to_string()),
            None => command.env_remove("SHIMYARD_THREADS"),
        };
        let command = match context.model.as_str() {
            "" => command.env_remove("SHIMYARD_MODEL"),
            model => command.env("SHIMYARD_MODEL", context.workspace.join(model)),
        };
        (command, Parser::Command)
    }

    fn user_code(&self) -> Option<&UserCode> {
        Some(&self.code)
    }

    fn describe(&self, name: &str, options: &Options) -> manifest::Engine {
        let args = self.args.iter().chain(&options.args);
        manifest::Engine {
            command: std::iter::once(&self.program).chain(args).cloned().collect(),
            tolerance: Some(self.tolerance),
            ..manifest::Engine::new(name, self.kind())
        }
    }
}

fn check_program(folder: &Path, program: &str) -> Result<()> {
    let path = folder.join(program);
    let refusal = |why, remedy| Problem::input(format!("{program} {why}"), remedy);
    let file = path.metadata().ok().filter(|file| file.is_file()).with_context(|| {
        Problem::input(
            format!("there is no {program} in {}", folder.display()),
            "correct `command`, which starts in `path` and has one string for each argument",
        )
    })?;
    ensure!(
        path.canonicalize()?.starts_with(folder.canonicalize()?),
        refusal("is outside `path`, and only that is copied", "move it there, or widen `path`")
    );
    ensure!(
        file.permissions().mode() & 0o100 != 0,
        refusal("is not executable", "use `chmod +x`, or name its interpreter first in `command`")
    );
    let head = bounded::head(&path, MAX_SHEBANG_BYTES)
        .with_context(|| format!("cannot read {}", path.display()))?;
    let first_line = head.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    ensure!(
        !(first_line.starts_with(b"#!") && first_line.ends_with(b"\r\n")),
        refusal("has Windows line endings, so it cannot start", "save it with LF line endings")
    );
    Ok(())
}
