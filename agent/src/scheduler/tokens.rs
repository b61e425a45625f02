//! The resource tracker: memory and CPU, counted as tokens.

use std::{
    iter::Sum,
    ops::{Add, AddAssign, Sub, SubAssign},
};

/// An amount of both resources. Subtraction stops at zero in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub memory_bytes: u64,
    pub millicpus: u64,
}

impl Tokens {
    pub const NONE: Self = Self {
        memory_bytes: 0,
        millicpus: 0,
    };

    pub fn covers(self, need: Self) -> bool {
        need - self == Self::NONE
    }

    /// Whether having these would reduce the shortfall at all.
    pub(crate) fn eases(self, shortfall: Self) -> bool {
        shortfall - self != shortfall
    }

    /// What is missing to pay `self` out of `supply` once `promised` has been paid. A resource that
    /// `self` does not need is never missing.
    pub(super) fn shortfall(self, promised: Self, supply: Self) -> Self {
        let missing = self + promised - supply;
        Self {
            memory_bytes: if self.memory_bytes == 0 {
                0
            } else {
                missing.memory_bytes
            },
            millicpus: if self.millicpus == 0 {
                0
            } else {
                missing.millicpus
            },
        }
    }

    pub(super) fn times(self, count: usize) -> Self {
        self.combine(self, |amount, _| amount.saturating_mul(count as u64))
    }

    fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            memory_bytes: operation(self.memory_bytes, other.memory_bytes),
            millicpus: operation(self.millicpus, other.millicpus),
        }
    }
}

impl Add for Tokens {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for Tokens {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Tokens {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Tokens {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::NONE, Add::add)
    }
}
