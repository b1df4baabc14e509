//! Keeps the compiler within the memory that its caller allows.
//!
//! Invariant: whatever grows with the source is spent here as it grows, at about its true size.

/// The compiler would need more memory than it may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge;

/// What an allocation takes besides its contents.
pub const OVERHEAD: usize = 24;

pub struct Budget<'a> {
    /// Says whether this many bytes may be used in all.
    allows: &'a dyn Fn(usize) -> bool,
    /// What may be refunded, and what stays until the end.
    spent: usize,
    kept: usize,
    allowed: usize,
    is_refused: bool,
}

impl<'a> Budget<'a> {
    /// No chunk is refused for this much, so that most never ask.
    const FREE: usize = 64 << 10;

    pub fn new(allows: &'a dyn Fn(usize) -> bool) -> Budget<'a> {
        Budget { allows, spent: 0, kept: 0, allowed: Budget::FREE, is_refused: false }
    }

    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.spent += bytes;
    }

    #[inline]
    pub fn spend_for_good(&mut self, bytes: usize) {
        self.kept += bytes;
    }

    pub fn spent(&self) -> usize {
        self.spent
    }

    #[inline]
    pub fn refund(&mut self, bytes: usize) {
        self.spent -= bytes;
    }

    /// Once it has failed, it always does.
    #[inline]
    pub fn check(&mut self) -> Result<(), TooLarge> {
        if self.spent + self.kept > self.allowed { self.ask() } else { Ok(()) }
    }

    #[cold]
    fn ask(&mut self) -> Result<(), TooLarge> {
        let wanted = (self.spent + self.kept) / 16 * 17 + 16;
        self.is_refused = self.is_refused || !(self.allows)(wanted);
        self.allowed = if self.is_refused { 0 } else { wanted };
        if self.is_refused { Err(TooLarge) } else { Ok(()) }
    }
}
