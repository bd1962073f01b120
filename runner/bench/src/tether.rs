//! Ties a process to this one, so that it ends even when this one is killed with SIGKILL.
//!
//! A watchdog in the process's group reads a pipe that only we hold. The kernel closes that pipe
//! however we end, and sshd does the same for a guest's process when our connection drops.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use anyhow::Result;
use shimyard_machine::{Command, Input, Machine, Output, Process};
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

/// Takes folders to search first, the loader's variables as `NAME=VALUE`, `--`, and the command.
///
/// Nothing starts before a first line arrives, so a clock that is read before that line is sent
/// misses none of the command, and has no login shell in it.
///
/// The watchdog is forked twice, so that a command which waits for all its children does not wait
/// for it. sshd also closes the pipe when the command exits, and then a `tee` that the command
/// started gets a moment to pass on its last lines.
const WATCHDOG: &str = r#"read -r _ || exit
exec 3<&0 </dev/null
( (
  trap '' HUP INT TERM
  read -r _ <&3 || kill -0 $$ || sleep 1
  kill -s KILL -- "-$$"
) >/dev/null 2>&1 & )
exec 3<&-
[ -z "$1" ] || export PATH="$1:$PATH"
shift
while [ "$1" != -- ]; do export "$1"; shift; done
shift
exec "$@""#;
const START_DEADLINE: Duration = Duration::from_secs(30);
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

/// `command` under a watchdog, with `search_first` leading its `PATH`. Only its arguments and
/// variables carry over, so its folder and deadlines are set on the result.
pub(crate) fn watched(command: &Command, search_first: &OsStr, machine: &Machine) -> Command {
    // SIP takes `DYLD_*` away from the shell, which must also not load the shim itself.
    let is_for_loader = |name: &str| name.starts_with("DYLD_") || name == "LD_PRELOAD";
    let inherited = std::env::vars_os().filter(|_| machine.is_local());
    let mut loader: BTreeMap<String, Option<OsString>> = inherited
        .filter_map(|(name, value)| Some((name.into_string().ok()?, Some(value))))
        .filter(|(name, _)| is_for_loader(name))
        .collect();
    let mut shell = Command::new("/bin/sh").args(["-c", WATCHDOG, "shimyard"]).arg(search_first);
    for (name, value) in command.variables() {
        if is_for_loader(name) {
            loader.insert(name.to_owned(), value.map(OsStr::to_owned));
        } else {
            shell = match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
    }
    for (name, value) in loader {
        let assignment = value.map(|value| OsString::from_iter([format!("{name}=").into(), value]));
        shell = shell.env_remove(name).args(assignment);
    }
    shell.arg("--").args(command.argv())
}

/// Our end of the watchdog's pipe. Dropping it ends the process and all that it started.
pub(crate) struct Tether(Option<Input>);

impl Tether {
    /// Lets the [`watched`] command of `process` begin.
    pub(crate) async fn start(process: &mut Process) -> Self {
        // If the line is lost, so is the process, and its next event says so.
        let _ = tokio::time::timeout(START_DEADLINE, process.offer("")).await;
        Self(process.take_input())
    }

    /// Ends at once whatever the process has left running.
    pub(crate) async fn release(self) {
        if let Some(mut pipe) = self.0 {
            // The watchdog is gone already if its group was killed.
            let _ = tokio::time::timeout(RELEASE_DEADLINE, pipe.write_all(b"\n")).await;
        }
    }

    /// Starts a [`watched`] command, and collects its output.
    pub(crate) async fn collect(process: Process) -> Result<Output> {
        Ok(Self::time(process).await?.0)
    }

    /// The same, and how long it ran, whatever it left running.
    pub(crate) async fn time(mut process: Process) -> Result<(Output, Duration)> {
        let start = Instant::now();
        let tether = Self::start(&mut process).await;
        let collected = process.collect_timed(Command::DEFAULT_OUTPUT_LIMIT).await;
        tether.release().await;
        collected.map(|(output, end)| (output, end - start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_command_runs_only_once_it_is_started() {
        let machine = Machine::local();
        let command = watched(&Command::new("echo").arg("ran"), "".as_ref(), &machine);

        let unstarted = machine.capture(&command).await.unwrap();
        assert!(unstarted.stdout.is_empty() && !unstarted.exit.is_success());
        let started = Tether::collect(machine.spawn(&command).await.unwrap()).await.unwrap();
        assert_eq!(started.stdout, b"ran\n");
    }
}
