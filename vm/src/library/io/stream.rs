//! C's buffered streams, whose behaviour Lua's files are defined by.
//!
//! Invariant: a [`Stream`] holds an open `FILE`, which only its own `close` or `drop` closes. It is
//! in a list of [`OpenStreams`] only while it is open.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::io::{Error, Result};
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;

use libc::FILE;
use moonwake_heap::OutOfMemory;

use crate::library::arguments::name_in;
use crate::library::buffer::Buffer;
use crate::text::in_c_locale;

unsafe extern "C" {
    #[cfg_attr(any(target_vendor = "apple", target_os = "freebsd"), link_name = "__stdinp")]
    static stdin: NonNull<FILE>;
    #[cfg_attr(any(target_vendor = "apple", target_os = "freebsd"), link_name = "__stdoutp")]
    static stdout: NonNull<FILE>;
    #[cfg_attr(any(target_vendor = "apple", target_os = "freebsd"), link_name = "__stderrp")]
    static stderr: NonNull<FILE>;

    fn flockfile(file: *mut FILE);
    fn funlockfile(file: *mut FILE);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// One of the three that the process starts with, which stay open.
    Standard,
    File,
    Pipe,
    /// C code has opened it, and closes it.
    Foreign,
}

impl Origin {
    /// What a stream ties up, where a descriptor counts one. A pipe also has a process.
    fn weight(self) -> usize {
        if self == Origin::Pipe { 4 } else { 1 }
    }
}

/// The most that one call of C's reads, so that a buffer does not ask for much more than it needs.
const LARGEST_PIECE: usize = 64 << 10;

pub struct Stream {
    file: NonNull<FILE>,
    origin: Origin,
    is_writable: bool,
    /// The list that it is in, and its number there.
    listing: Option<(Rc<OpenStreams>, u64)>,
}

/// The streams that one VM has open. C's own list is of the whole process, and flushing that waits
/// for any stream that another thread is reading.
#[derive(Default)]
pub(super) struct OpenStreams {
    /// By their numbers, which rise. Only those that can be written to have their `FILE` here.
    files: RefCell<BTreeMap<u64, Option<NonNull<FILE>>>>,
    weight: Cell<usize>,
}

impl OpenStreams {
    fn add(&self, stream: &Stream) -> u64 {
        let mut files = self.files.borrow_mut();
        let number = files.last_key_value().map_or(0, |(last, _)| last + 1);
        files.insert(number, stream.is_writable.then_some(stream.file));
        self.weight.update(|weight| weight + stream.origin.weight());
        number
    }

    fn remove(&self, number: u64, origin: Origin) {
        self.files.borrow_mut().remove(&number);
        self.weight.update(|weight| weight - origin.weight());
    }

    pub fn count(&self) -> usize {
        self.files.borrow().len()
    }

    /// The sum of what they tie up.
    pub fn weight(&self) -> usize {
        self.weight.get()
    }

    /// Writes out what they have buffered, the newest first, as C does.
    pub fn flush(&self) {
        for file in self.files.borrow().values().rev().flatten() {
            // SAFETY: the module's invariant.
            unsafe { libc::fflush(file.as_ptr()) };
        }
    }
}

/// The name that C sees in a Lua string.
pub fn c_string(bytes: &[u8]) -> CString {
    CString::new(name_in(bytes)).unwrap_or_default()
}

/// The system's words for an error, without its number.
pub fn describe_error(error: &Error) -> String {
    let mut text = in_c_locale(|| error.to_string());
    text.truncate(text.find(" (os error").unwrap_or(text.len()));
    text
}

/// The outcome of a C function that returns -1 on failure.
pub fn checked(status: c_int) -> Result<c_int> {
    if status == -1 { Err(Error::last_os_error()) } else { Ok(status) }
}

impl Stream {
    /// About what C allocates for a stream and its buffer.
    pub const C_SIZE: usize = 4096 + 512;

    fn new(file: NonNull<FILE>, origin: Origin) -> Stream {
        Stream { file, origin, is_writable: false, listing: None }
    }

    pub fn input() -> Stream {
        // SAFETY: C sets it before the program starts, and nothing changes it.
        Stream::new(unsafe { stdin }, Origin::Standard)
    }

    pub fn output() -> Stream {
        // SAFETY: as in `input`.
        Stream::new(unsafe { stdout }, Origin::Standard)
    }

    pub fn errors() -> Stream {
        // SAFETY: as in `input`.
        Stream::new(unsafe { stderr }, Origin::Standard)
    }

    fn adopt(file: *mut FILE, origin: Origin, mode: &[u8]) -> Result<Stream> {
        let file = NonNull::new(file).ok_or_else(Error::last_os_error)?;
        let is_writable = mode.iter().any(|letter| b"wa+".contains(letter));
        Ok(Stream { file, origin, is_writable, listing: None })
    }

    /// Puts a new stream in `list`, until it is closed.
    pub(super) fn listed_in(mut self, list: &Rc<OpenStreams>) -> Stream {
        assert!(self.listing.is_none());
        self.listing = Some((Rc::clone(list), list.add(&self)));
        self
    }

    pub fn open(path: &[u8], mode: &[u8]) -> Result<Stream> {
        let (path, mode) = (c_string(path), c_string(mode));
        // SAFETY: both are C strings.
        let file = unsafe { libc::fopen(path.as_ptr(), mode.as_ptr()) };
        Stream::adopt(file, Origin::File, mode.as_bytes())
    }

    pub fn temporary() -> Result<Stream> {
        // SAFETY: it has no preconditions.
        Stream::adopt(unsafe { libc::tmpfile() }, Origin::File, b"w+")
    }

    pub fn pipe(command: &[u8], mode: &[u8]) -> Result<Stream> {
        let (command, mode) = (c_string(command), c_string(mode));
        // SAFETY: both are C strings.
        let file = unsafe { libc::popen(command.as_ptr(), mode.as_ptr()) };
        Stream::adopt(file, Origin::Pipe, mode.as_bytes())
    }

    /// # Safety
    /// `file` must stay open while the result is in use.
    pub(super) unsafe fn foreign(file: NonNull<FILE>) -> Stream {
        Stream::new(file, Origin::Foreign)
    }

    /// Its `FILE`, for C code. Since that may close it, it is no longer flushed with the others.
    pub(super) fn share(&mut self) -> *mut FILE {
        if let Some((list, number)) = &self.listing {
            list.files.borrow_mut().insert(*number, None);
        }
        self.file.as_ptr()
    }

    /// C code has closed it.
    pub(super) fn forget(mut self) {
        if let Some((list, number)) = self.listing.take() {
            list.remove(number, self.origin);
        }
        self.origin = Origin::Foreign;
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn address(&self) -> usize {
        self.file.as_ptr() as usize
    }

    /// Closes it. For a pipe, the result is the command's wait status.
    pub fn close(self) -> Result<c_int> {
        // SAFETY: the stream is never dropped.
        checked(unsafe { std::mem::ManuallyDrop::new(self).release() })
    }

    /// # Safety
    /// The stream must not be used again.
    unsafe fn release(&mut self) -> c_int {
        if let Some((list, number)) = self.listing.take() {
            list.remove(number, self.origin);
        }
        // SAFETY: the module's invariant, and the caller's promise.
        unsafe {
            match self.origin {
                Origin::Standard | Origin::Foreign => 0,
                Origin::File => libc::fclose(self.file.as_ptr()),
                Origin::Pipe => libc::pclose(self.file.as_ptr()),
            }
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the module's invariant. The slice has this many bytes.
        let count =
            unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), self.file.as_ptr()) };
        if count == bytes.len() { Ok(()) } else { self.take_error() }
    }

    pub fn flush(&mut self) -> Result<()> {
        // SAFETY: the module's invariant.
        if unsafe { libc::fflush(self.file.as_ptr()) } == 0 { Ok(()) } else { self.take_error() }
    }

    /// Writes at once, for those who have nowhere to report a failure.
    pub fn show(&mut self, bytes: &[u8]) {
        self.write(bytes).and_then(|()| self.flush()).ok();
    }

    /// Moves as `fseek` does, and gives the new offset.
    pub fn seek(&mut self, offset: i64, whence: c_int) -> Result<i64> {
        // SAFETY: the module's invariant.
        unsafe {
            checked(libc::fseeko(self.file.as_ptr(), offset, whence))?;
            Ok(libc::ftello(self.file.as_ptr()))
        }
    }

    pub fn set_buffering(&mut self, mode: c_int, size: usize) -> Result<()> {
        // SAFETY: the module's invariant. Without a buffer of ours, C provides one.
        checked(unsafe { libc::setvbuf(self.file.as_ptr(), null_mut(), mode, size) }).map(drop)
    }

    /// Takes its lock once for all the calls of C's that `work` makes. Each would otherwise pay for
    /// that, as soon as the compiler has a thread.
    #[inline]
    pub fn locked<T>(&mut self, work: impl FnOnce(&mut Stream) -> T) -> T {
        // SAFETY: the module's invariant.
        unsafe { flockfile(self.file.as_ptr()) };
        let outcome = work(self);
        // SAFETY: as above, and this thread has the lock.
        unsafe { funlockfile(self.file.as_ptr()) };
        outcome
    }

    /// Whether [`Stream::take_error`] would report a failure.
    pub fn has_failed(&self) -> bool {
        // SAFETY: the module's invariant.
        unsafe { libc::ferror(self.file.as_ptr()) != 0 }
    }

    /// Reports whether a read or a write has just failed, and forgets that and the end of the file.
    pub fn take_error(&mut self) -> Result<()> {
        let error = self.has_failed().then(Error::last_os_error);
        // SAFETY: the module's invariant.
        unsafe { libc::clearerr(self.file.as_ptr()) };
        error.map_or(Ok(()), Err)
    }

    /// Reads the next byte if there is one and it passes `test`.
    pub fn read_if(&mut self, test: impl FnOnce(u8) -> bool) -> Option<u8> {
        // SAFETY: the module's invariant.
        let byte = u8::try_from(unsafe { libc::fgetc(self.file.as_ptr()) }).ok()?;
        if test(byte) {
            return Some(byte);
        }
        // SAFETY: the module's invariant.
        unsafe { libc::ungetc(byte.into(), self.file.as_ptr()) };
        None
    }

    /// Reads `count` bytes, or as many as are left.
    pub(in crate::library) fn read_up_to(
        &mut self,
        mut count: usize,
        out: &mut Buffer,
    ) -> std::result::Result<(), OutOfMemory> {
        while count > 0 {
            let start = out.len();
            let wanted = count.min(start.clamp(1 << 12, LARGEST_PIECE));
            let space = out.pad(0, wanted)?.as_mut_ptr();
            // SAFETY: the module's invariant. The space has this many bytes.
            let read = unsafe { libc::fread(space.cast(), 1, wanted, self.file.as_ptr()) };
            out.truncate(start + read);
            count = if read < wanted { 0 } else { count - read };
        }
        Ok(())
    }

    /// Reads a line at a prompt, without its newline, unless the stream has ended.
    pub fn next_line(&mut self) -> Option<Vec<u8>> {
        let mut line = Vec::new();
        let has_newline = loop {
            match self.read_if(|_| true) {
                None => break false,
                Some(b'\n') => break true,
                Some(byte) => line.try_reserve(1).map(|()| line.push(byte)).ok()?,
            }
        };
        (self.take_error().is_ok() && (has_newline || !line.is_empty())).then_some(line)
    }

    /// Reads a line into the empty `out`, and tells whether there was one.
    pub(in crate::library) fn read_line(
        &mut self,
        out: &mut Buffer,
        keeps_newline: bool,
    ) -> std::result::Result<bool, OutOfMemory> {
        loop {
            let start = out.len();
            // `fgets` gives no length, and a line may hold zeros. But among newlines its end shows:
            // a newline that it read has its closing zero after it, and any other has that before.
            let space = out.pad(b'\n', start.clamp(128, LARGEST_PIECE))?;
            let (memory, size) = (space.as_mut_ptr().cast(), space.len());
            // SAFETY: the module's invariant. The space has this many bytes.
            let has_read =
                !unsafe { libc::fgets(memory, size as c_int, self.file.as_ptr()) }.is_null();
            match memchr::memchr(b'\n', space) {
                _ if !has_read => {
                    out.truncate(start);
                    return Ok(start > 0);
                }
                None => out.truncate(start + size - 1),
                Some(at) => {
                    let is_newline = space.get(at + 1) == Some(&0);
                    let len = if is_newline { at + usize::from(keeps_newline) } else { at - 1 };
                    out.truncate(start + len);
                    return Ok(true);
                }
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { self.release() };
    }
}
