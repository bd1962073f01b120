//! The values that the shim is configured with, and how they are read.

use core::ffi::CStr;
use core::ops::RangeInclusive;

use crate::variable;

/// The `MTLGPUFamily` numbers that belong to Apple's GPUs: Apple1 is 1001.
pub const APPLE_FAMILIES: RangeInclusive<u64> = 1001..=1999;

/// The threadgroup memory that real Macs report. A kernel that is sized for more fails to load.
pub(crate) const REAL_MEMORY: u64 = 32768;

/// What a device is made to report.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Every Apple family up to this one is supported.
    pub family_max: u64,
    /// A floor for `maxThreadgroupMemoryLength`.
    pub threadgroup_memory: u64,
    /// A floor for `recommendedMaxWorkingSetSize`, which is left alone without one.
    pub working_set_size: Option<u64>,
}

/// The variable that could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Malformed(pub &'static CStr);

impl Limits {
    /// Reads the `LUME_METAL_*` variables through `get`. An empty one counts as unset.
    pub fn read<'a>(get: impl Fn(&CStr) -> Option<&'a [u8]>) -> Result<Self, Malformed> {
        let number = |name: &'static CStr| match get(name) {
            None | Some([]) => Ok(None),
            Some(text) => parse_number(text).map(Some).ok_or(Malformed(name)),
        };
        Ok(Self {
            family_max: number(variable::c::FAMILY_MAX)?
                .filter(|family| APPLE_FAMILIES.contains(family))
                .ok_or(Malformed(variable::c::FAMILY_MAX))?,
            threadgroup_memory: number(variable::c::THREADGROUP_MEMORY)?.unwrap_or(REAL_MEMORY),
            working_set_size: number(variable::c::WORKING_SET_SIZE)?,
        })
    }

    /// The variables that configure these limits, with their values.
    pub fn variables(self) -> impl Iterator<Item = (&'static str, u64)> {
        [
            (variable::FAMILY_MAX, self.family_max),
            (variable::THREADGROUP_MEMORY, self.threadgroup_memory),
        ]
        .into_iter()
        .chain(self.working_set_size.map(|size| (variable::WORKING_SET_SIZE, size)))
    }

    /// Whether `supportsFamily:` is true for `family` whatever the device says.
    pub fn claims_family(&self, family: u64) -> bool {
        (*APPLE_FAMILIES.start()..=self.family_max).contains(&family)
    }
}

/// A 64-bit number in decimal (a leading zero too) or `0x` hexadecimal, and nothing else.
pub fn parse_number(text: &[u8]) -> Option<u64> {
    let (radix, digits) = match text {
        [b'0', b'x' | b'X', digits @ ..] => (16, digits),
        digits => (10, digits),
    };
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0_u64, |number, &digit| {
        number.checked_mul(radix.into())?.checked_add(char::from(digit).to_digit(radix)?.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::variable::c::{FAMILY_MAX, THREADGROUP_MEMORY, WORKING_SET_SIZE};

    fn read(variables: &[(&CStr, &'static str)]) -> Result<Limits, Malformed> {
        Limits::read(|name| Some(variables.iter().find(|pair| pair.0 == name)?.1.as_bytes()))
    }

    #[test]
    fn numbers_are_decimal_or_hexadecimal_and_never_octal() {
        for (text, number) in [
            ("0", 0),
            ("01009", 1009),
            ("0x3f1", 1009),
            ("0X3F1", 1009),
            ("18446744073709551615", u64::MAX),
            ("0x0ffffffffffffffff", u64::MAX),
        ] {
            assert_eq!(parse_number(text.as_bytes()), Some(number), "{text}");
        }
    }

    #[test]
    fn anything_else_is_malformed() {
        let syntax = ["", "0x", "+1", "-1", "0x+1", " 1", "1 ", "1\n", "1k", "1.0", "3f1", "１"];
        for text in syntax.into_iter().chain(["18446744073709551616", "0x10000000000000000"]) {
            assert_eq!(parse_number(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn only_the_family_is_required() {
        let defaults =
            Limits { family_max: 1001, threadgroup_memory: 32768, working_set_size: None };
        assert_eq!(read(&[(FAMILY_MAX, "1001")]), Ok(defaults));
        assert_eq!(
            read(&[(FAMILY_MAX, "1001"), (THREADGROUP_MEMORY, ""), (WORKING_SET_SIZE, "")]),
            Ok(defaults)
        );
        assert_eq!(read(&[]), Err(Malformed(FAMILY_MAX)));
    }

    #[test]
    fn the_variable_at_fault_is_named() {
        for family in ["", "1000", "2000", "5001"] {
            assert_eq!(read(&[(FAMILY_MAX, family)]), Err(Malformed(FAMILY_MAX)));
        }
        for name in [THREADGROUP_MEMORY, WORKING_SET_SIZE] {
            assert_eq!(read(&[(FAMILY_MAX, "1999"), (name, "1k")]), Err(Malformed(name)));
        }
    }
}
