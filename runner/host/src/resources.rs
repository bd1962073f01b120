//! What guests take from the host: memory, a file system that can clone, and Apple's two places.

use std::path::Path;

use anyhow::{Context, Result};
use shimyard_plumbing::Problem;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::mac::{Mac, Reply, ask};
use crate::{Finding, Verdict};

/// Every VM on Apple's framework is one such process, whichever app started it.
const VM_PROCESS: &str = "com.apple.Virtualization.VirtualMachine";

/// The memory of this machine, whether or not it is a Mac.
pub async fn memory_bytes() -> Result<u64> {
    let (bytes, remedy) = match Mac::detect().await {
        // Like its other checks, a Mac is asked through its tools, which a stand-in can replace.
        Some(mac) => {
            (mac.memory_bytes().await, "check that `sysctl -n hw.memsize` prints a number")
        }
        None => {
            let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
            let bytes = System::new_with_specifics(ram)?.total_memory();
            ((bytes > 0).then_some(bytes), "check that /proc/meminfo can be read")
        }
    };
    bytes.context(Problem::failure("cannot tell how much memory this machine has", remedy))
}

impl Mac {
    /// How many VMs all apps are running, or why `check` cannot tell.
    pub async fn running_vms(&self, check: &'static str) -> Result<usize, Finding> {
        let reply = ask("ps", ["-axo", "comm="]).await;
        let has_launchd = |names: &&str| names.lines().any(|name| name.ends_with("/launchd"));
        let processes = reply.answer().filter(has_launchd).ok_or_else(|| reply.unknown(check))?;
        Ok(processes.lines().filter(|name| name.ends_with(VM_PROCESS)).count())
    }

    /// Whether a VM in `folder`, which must exist, is cloned in an instant.
    pub async fn check_clones(&self, folder: &Path) -> Finding {
        let usage = ask("df", ["-P".as_ref(), folder.as_os_str()]).await;
        match usage.answer().and_then(device) {
            Some(device) => judge_file_system(&ask("diskutil", ["info", device]).await),
            None => usage.unknown("clones"),
        }
    }
}

fn device(usage: &str) -> Option<&str> {
    usage.strip_prefix("Filesystem")?.lines().nth(1)?.split_whitespace().next()
}

fn judge_file_system(reply: &Reply) -> Finding {
    let kind = |line| str::strip_prefix(str::trim(line), "Type (Bundle):");
    match reply.answer().and_then(|text| text.lines().find_map(kind)).map(str::trim) {
        Some("apfs") => Verdict::Ok.of("clones", "the VMs are on APFS, so a clone is instant"),
        Some(other) if !other.is_empty() => Verdict::Warning
            .of("clones", format!("the VMs are on {other}, so each guest is a full copy"))
            .remedy("configure their storage to be a folder on an APFS volume"),
        _ => reply.unknown("clones"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mac::tests::nonsense;

    #[test]
    fn only_apfs_clones() {
        let usage = "Filesystem   512-blocks Used Available Capacity  Mounted on\n\
                     /dev/disk3s5  965595304 4000 480000000    50%    /System/Volumes/Data\n";
        assert_eq!(device(usage), Some("/dev/disk3s5"));
        assert_eq!(device("df: no such file\nat all"), None);
        let verdict = |kind| {
            let text = format!("   Device Node:     /dev/disk3s5\n   Type (Bundle):   {kind}\n");
            judge_file_system(&Reply::success("diskutil", &text)).verdict
        };
        assert_eq!([verdict("apfs"), verdict("exfat")], [Verdict::Ok, Verdict::Warning]);
        assert!(nonsense().iter().all(|it| judge_file_system(it).verdict == Verdict::Unknown));
    }
}
