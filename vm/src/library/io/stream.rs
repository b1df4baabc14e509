//! C's buffered streams, whose behaviour Lua's files are defined by.
//!
//! Invariant: a [`Stream`] holds an open `FILE`, which only its own `close` or `drop` closes.

use std::ffi::{CString, c_char, c_int};
use std::io::{Error, Result};
use std::ptr::{NonNull, null_mut};

use libc::FILE;

use moonwake_heap::OutOfMemory;

use crate::library::arguments::before_zero;
use crate::library::buffer::Buffer;

unsafe extern "C" {
    #[cfg_attr(any(target_vendor = "apple", target_os = "freebsd"), link_name = "__stdinp")]
    static stdin: NonNull<FILE>;
    #[cfg_attr(any(target_vendor = "apple", target_os = "freebsd"), link_name = "__stdoutp")]
    static stdout: NonNull<FILE>;
    #[cfg_attr(any(target_vendor = "apple", target_os = "freebsd"), link_name = "__stderrp")]
    static stderr: NonNull<FILE>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// One of the three that the process starts with, which stay open.
    Standard,
    File,
    Pipe,
}

pub struct Stream {
    file: NonNull<FILE>,
    origin: Origin,
    line: LineBuffer,
}

/// Memory from `malloc`, or null.
#[derive(Default)]
struct LineBuffer {
    memory: *mut c_char,
    capacity: usize,
}

impl Drop for LineBuffer {
    fn drop(&mut self) {
        // SAFETY: `getline` allocated it, and nothing else frees it.
        unsafe { libc::free(self.memory.cast()) };
    }
}

/// The name that C sees in a Lua string.
pub fn c_string(bytes: &[u8]) -> CString {
    CString::new(before_zero(bytes)).unwrap_or_default()
}

/// The system's words for an error, without its number.
pub fn describe_error(error: &Error) -> String {
    let mut text = error.to_string();
    text.truncate(text.find(" (os error").unwrap_or(text.len()));
    text
}

/// The outcome of a C function that returns -1 on failure.
pub fn checked(status: c_int) -> Result<c_int> {
    if status == -1 { Err(Error::last_os_error()) } else { Ok(status) }
}

/// Writes out what every stream of the process has buffered.
pub fn flush_all() {
    // SAFETY: a null stream stands for all of them.
    unsafe { libc::fflush(null_mut()) };
}

impl Stream {
    fn new(file: NonNull<FILE>, origin: Origin) -> Stream {
        Stream { file, origin, line: LineBuffer::default() }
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

    fn adopt(file: *mut FILE, origin: Origin) -> Result<Stream> {
        Ok(Stream::new(NonNull::new(file).ok_or_else(Error::last_os_error)?, origin))
    }

    pub fn open(path: &[u8], mode: &[u8]) -> Result<Stream> {
        let (path, mode) = (c_string(path), c_string(mode));
        // SAFETY: both are C strings.
        Stream::adopt(unsafe { libc::fopen(path.as_ptr(), mode.as_ptr()) }, Origin::File)
    }

    pub fn temporary() -> Result<Stream> {
        // SAFETY: it has no preconditions.
        Stream::adopt(unsafe { libc::tmpfile() }, Origin::File)
    }

    pub fn pipe(command: &[u8], mode: &[u8]) -> Result<Stream> {
        let (command, mode) = (c_string(command), c_string(mode));
        flush_all();
        // SAFETY: both are C strings.
        Stream::adopt(unsafe { libc::popen(command.as_ptr(), mode.as_ptr()) }, Origin::Pipe)
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn address(&self) -> usize {
        self.file.as_ptr() as usize
    }

    /// Closes it. For a pipe, the result is the command's wait status.
    pub fn close(mut self) -> Result<c_int> {
        self.line = LineBuffer::default();
        // SAFETY: the stream is never dropped.
        checked(unsafe { std::mem::ManuallyDrop::new(self).release() })
    }

    /// # Safety
    /// The stream must not be used again.
    unsafe fn release(&mut self) -> c_int {
        // SAFETY: the module's invariant, and the caller's promise.
        unsafe {
            match self.origin {
                Origin::Standard => 0,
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

    /// Reports whether a read or a write has just failed, and forgets that and the end of the file.
    pub fn take_error(&mut self) -> Result<()> {
        // SAFETY: the module's invariant.
        unsafe {
            let error = (libc::ferror(self.file.as_ptr()) != 0).then(Error::last_os_error);
            libc::clearerr(self.file.as_ptr());
            error.map_or(Ok(()), Err)
        }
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
            let wanted = count.min(start.clamp(1 << 12, 1 << 20));
            let space = out.pad(0, wanted)?.as_mut_ptr();
            // SAFETY: the module's invariant. The space has this many bytes.
            let read = unsafe { libc::fread(space.cast(), 1, wanted, self.file.as_ptr()) };
            out.truncate(start + read);
            count = if read < wanted { 0 } else { count - read };
        }
        Ok(())
    }

    /// Reads a line without its newline, unless the stream has ended.
    pub fn next_line(&mut self) -> Option<Vec<u8>> {
        let line = self.read_line().ok()?;
        let line = (!line.is_empty()).then(|| line.strip_suffix(b"\n").unwrap_or(line).to_vec());
        self.take_error().ok().and(line)
    }

    /// Reads a line with its newline, if it has one. At the end of the stream it is empty.
    pub fn read_line(&mut self) -> std::result::Result<&[u8], OutOfMemory> {
        let LineBuffer { memory, capacity } = &mut self.line;
        // SAFETY: the module's invariant. The call keeps the memory and its capacity in step, and
        // says how many bytes it has put there.
        unsafe {
            match usize::try_from(libc::getline(memory, capacity, self.file.as_ptr())) {
                Ok(len) => Ok(std::slice::from_raw_parts(memory.cast(), len)),
                Err(_)
                    if libc::feof(self.file.as_ptr()) | libc::ferror(self.file.as_ptr()) != 0 =>
                {
                    Ok(&[])
                }
                Err(_) => Err(OutOfMemory),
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
