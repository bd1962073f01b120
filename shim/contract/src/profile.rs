//! Names for the sets of limits that are worth using.

use core::fmt;
use core::str::FromStr;

use crate::Limits;
use crate::limits::REAL_MEMORY;

/// Each chip's GPU family, from Apple's Metal feature set tables.
const CHIP_FAMILIES: [(&str, u64); 6] =
    [("M1", 1007), ("M2", 1008), ("M3", 1009), ("M4", 1009), ("A18", 1009), ("M5", 1010)];

/// Apple7: every Mac with Apple silicon has it, and llama.cpp's fast kernels need no more.
const LOWEST_FAMILY: u64 = 1007;
/// Apple9: the most that has been measured in a guest.
const PUBLISHED_FAMILY: u64 = 1009;
const PUBLISHED_MEMORY: u64 = 65536;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Profile {
    /// The chip's own family up to Apple9, or Apple7 on an unknown chip. Never more than the chip
    /// has, because programs drop their workarounds for older chips by the family.
    #[default]
    Standard,
    /// The values that Cua measured.
    Published,
    /// The chip's own family, however new. An unknown chip is an error.
    Native,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProfileError {
    UnknownName,
    UnknownChip,
}

impl Profile {
    pub const ALL: [Self; 3] = [Self::Standard, Self::Published, Self::Native];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Published => "published",
            Self::Native => "native",
        }
    }

    /// The limits on `chip`, as `sysctl machdep.cpu.brand_string` names it. Only `native` can fail.
    pub fn limits(self, chip: Option<&str>) -> Result<Limits, ProfileError> {
        let own = chip.and_then(chip_family);
        let (family_max, threadgroup_memory) = match self {
            Self::Standard => (own.unwrap_or(LOWEST_FAMILY).min(PUBLISHED_FAMILY), REAL_MEMORY),
            Self::Published => (PUBLISHED_FAMILY, PUBLISHED_MEMORY),
            Self::Native => (own.ok_or(ProfileError::UnknownChip)?, REAL_MEMORY),
        };
        Ok(Limits { family_max, threadgroup_memory, working_set_size: None })
    }

    /// The first profile that gives these values on some chip.
    pub fn giving(family_max: u64, threadgroup_memory: u64) -> Option<Self> {
        match (family_max, threadgroup_memory) {
            (LOWEST_FAMILY..=PUBLISHED_FAMILY, REAL_MEMORY) => Some(Self::Standard),
            (PUBLISHED_FAMILY, PUBLISHED_MEMORY) => Some(Self::Published),
            (_, REAL_MEMORY) if CHIP_FAMILIES.iter().any(|chip| chip.1 == family_max) => {
                Some(Self::Native)
            }
            _ => None,
        }
    }
}

/// The GPU family of a chip such as `Apple M4 Max`, or `Apple M1 Ultra (Virtual)` in a guest.
fn chip_family(chip: &str) -> Option<u64> {
    let generation = chip.trim_start().strip_prefix("Apple ")?.split_whitespace().next()?;
    CHIP_FAMILIES.iter().find(|(name, _)| *name == generation).map(|&(_, family)| family)
}

impl FromStr for Profile {
    type Err = ProfileError;

    fn from_str(name: &str) -> Result<Self, ProfileError> {
        Self::ALL.into_iter().find(|profile| profile.name() == name).ok_or(Self::Err::UnknownName)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for ProfileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownName => "the profiles are `standard`, `published` and `native`",
            Self::UnknownChip => "the `native` profile does not know this chip's GPU family",
        })
    }
}

impl core::error::Error for ProfileError {}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(name: &str, chip: Option<&str>) -> Result<(u64, u64), ProfileError> {
        let limits = name.parse::<Profile>()?.limits(chip)?;
        Ok((limits.family_max, limits.threadgroup_memory))
    }

    #[test]
    fn profiles_have_their_documented_values() {
        assert_eq!(values("published", None), Ok((1009, 65536)));
        assert_eq!(values("native", Some("Apple M1 Ultra (Virtual)\n")), Ok((1007, 32768)));
        assert_eq!(values("native", Some("Apple M4\n")), Ok((1009, 32768)));
        assert_eq!(values("fast", None), Err(ProfileError::UnknownName));
    }

    #[test]
    fn standard_never_claims_more_than_the_chip_has() {
        for (chip, family) in [
            (Some("Apple M1 Ultra (Virtual)\n"), 1007),
            (Some("Apple M2 Pro"), 1008),
            (Some("Apple M3"), 1009),
            (Some("Apple M5 Max"), 1009),
            (Some("Apple M10"), 1007),
            (None, 1007),
        ] {
            assert_eq!(values("standard", chip), Ok((family, 32768)), "{chip:?}");
            assert_eq!(Profile::giving(family, 32768), Some(Profile::Standard));
        }
    }

    #[test]
    fn other_values_are_known_by_their_profile() {
        assert_eq!(Profile::giving(1009, 65536), Some(Profile::Published));
        assert_eq!(Profile::giving(1010, 32768), Some(Profile::Native));
        assert_eq!(Profile::giving(1007, 65536), None);
    }

    #[test]
    fn an_unknown_chip_is_never_guessed() {
        for chip in [None, Some(""), Some("Apple M10"), Some("VirtualApple @ 2.50GHz processor")] {
            assert_eq!(values("native", chip), Err(ProfileError::UnknownChip), "{chip:?}");
        }
    }
}
