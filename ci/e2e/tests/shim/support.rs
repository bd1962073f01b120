//! Running programs beside the Linux build of the kit.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::Duration;

use assert_cmd::Command;
use serde_json::Value;
use shimyard_e2e::kit::elf_kit;
use tempfile::TempDir;

pub(crate) const FAMILY: &str = "LUME_METAL_APPLE_FAMILY_MAX";
pub(crate) const MEMORY: &str = "LUME_METAL_MAX_THREADGROUP_MEMORY";
pub(crate) const WORKING_SET: &str = "LUME_METAL_RECOMMENDED_WORKING_SET_SIZE";
pub(crate) const FAULT: &str = "FAKE_METAL_FAULT";
pub(crate) const DEADLINE: Duration = Duration::from_secs(120);

pub(crate) fn probe() -> PathBuf {
    elf_kit().join("metal-probe")
}

/// A command that inherits no injection.
pub(crate) fn bare(program: impl AsRef<OsStr>) -> std::process::Command {
    let mut command = std::process::Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin");
    command
}

pub(crate) fn stock(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::from_std(bare(program));
    command.timeout(DEADLINE);
    command
}

/// With claims that both exceed the fake device's own, so that each hook shows.
pub(crate) fn preloaded(program: impl AsRef<OsStr>) -> Command {
    let mut command = stock(program);
    command.env("LD_PRELOAD", elf_kit().join("libshimyard.so"));
    command.env(FAMILY, "1009").env(MEMORY, "65536");
    command
}

/// Copied by `cp`: a file that this process has open for writing, while another test forks,
/// cannot be executed.
pub(crate) fn copy_of_kit() -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    stock("cp").arg("-R").arg(elf_kit().join(".")).arg(copy.path()).assert().success();
    copy
}

pub(crate) fn write_program(path: &Path, content: &[u8]) {
    let mut install = stock("sh");
    install.args(["-c", r#"cat >"$0" && chmod +x "$0""#]).arg(path);
    install.write_stdin(content).assert().success();
}

/// The exit status, stdout and stderr.
pub(crate) fn run(command: &mut Command) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

pub(crate) fn json(command: &mut Command) -> Value {
    serde_json::from_slice(&command.assert().success().get_output().stdout).unwrap()
}

pub(crate) fn receipts(path: &Path) -> Vec<Value> {
    let text = fs_err::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub(crate) fn states(receipts: &[Value]) -> Vec<&str> {
    receipts.iter().map(|receipt| receipt["state"].as_str().unwrap()).collect()
}
