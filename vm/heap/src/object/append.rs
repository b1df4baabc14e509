//! Lets `s = s .. piece` take amortized constant time, where nothing else can see the old string.
//!
//! Such a string is made with room to spare, and the next append fills that and raises its length.
//!
//! Invariant: the strings listed here are alive, and have the room that is noted with them. Only one
//! of those is ever changed, and only for a caller that has the sole reference to it.

use super::Str;
use super::string::copy_bytes;
use crate::gc::Gc;
use crate::heap::Heap;
use crate::memory::{Bitmap, OutOfMemory};

#[derive(Default)]
pub(crate) struct Appends {
    /// The latest strings with room, and the lengths that they can reach. There are several, since
    /// a program may build rows while it builds a page.
    roomy: [Option<(Gc<Str>, usize)>; 4],
    is_stopped: bool,
}

impl Appends {
    pub fn forget_dead(&mut self, survivors: Bitmap) {
        for entry in &mut self.roomy {
            entry.take_if(|(string, _)| !survivors.has(string.address()));
        }
    }
}

impl Str {
    /// A shorter string costs less to copy than to keep room for.
    pub const SHORTEST_GROWING: usize = 200;
}

impl Heap {
    /// The concatenation of `string` and `pieces`, which may be the same object, now longer.
    ///
    /// # Safety
    /// If an earlier call made `string`, nothing may use it again, and it must not be among the pieces.
    #[inline]
    pub unsafe fn append<'a>(
        &mut self,
        string: Gc<Str>,
        pieces: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Result<Gc<Str>, OutOfMemory> {
        assert!(!string.is_short());
        let len = string.len() + pieces.clone().map(<[u8]>::len).sum::<usize>();
        let mut entries = self.appends.roomy.iter();
        let at = entries.position(|entry| entry.is_some_and(|entry| entry.0 == string));
        let string = match at.and_then(|at| self.appends.roomy[at]) {
            Some((_, room)) if len <= room => string,
            _ => self.copy_with_room(string, len, at)?,
        };
        let mut end = string.as_c_str().cast_mut().cast::<u8>().wrapping_add(string.len());
        for piece in pieces {
            // SAFETY: the string has room for `len` bytes, and by the caller's promise no other user.
            copy_bytes(piece, unsafe { std::slice::from_raw_parts_mut(end, piece.len()) });
            end = end.wrapping_add(piece.len());
        }
        // SAFETY: it also has room for the zero after them.
        unsafe { end.write(0) };
        string.header.len.set(len as u32);
        Ok(string)
    }

    /// A copy of `string` that can grow to `len` bytes or more. It replaces the entry `at`. Only a
    /// string that has been appended to before gets more room than it needs.
    #[inline(never)]
    fn copy_with_room(
        &mut self,
        string: Gc<Str>,
        len: usize,
        at: Option<usize>,
    ) -> Result<Gc<Str>, OutOfMemory> {
        let spare = if at.is_some() { len / 2 } else { 0 };
        let room = len + spare.min(self.room() / 8).min(Str::MAX_LEN.saturating_sub(len));
        let fill = |to: &mut [u8]| to[..string.len()].copy_from_slice(string.bytes());
        let copy = self.new_long_string(room, true, fill)?;
        copy.header.len.set(string.len() as u32);
        if !self.appends.is_stopped {
            let roomy = &mut self.appends.roomy;
            let last = at.unwrap_or(roomy.len() - 1);
            roomy[..=last].rotate_right(1);
            roomy[0] = Some((copy, room));
        }
        Ok(copy)
    }

    /// Makes every append a copy from now on. This is for whoever reads or writes a function's
    /// variables in a way that its code does not show.
    pub fn stop_appending_in_place(&mut self) {
        self.appends = Appends { roomy: Default::default(), is_stopped: true };
    }
}
