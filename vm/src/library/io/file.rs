//! What a file is: a userdata that owns a [`Stream`], or one that C code has made.
//!
//! Invariant: C sees either kind as a [`CStream`], and says that it is closed by clearing the closer.

use std::cell::RefMut;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use moonwake_heap::Value;

use super::Stream;
use crate::error::Result;
use crate::vm::Vm;

/// C's `luaL_Stream`.
#[repr(C)]
pub struct CStream {
    file: *mut libc::FILE,
    /// The address of the `lua_CFunction` that closes it, or 0 once it is closed.
    pub closer: usize,
}

pub(super) struct File {
    stream: Option<Stream>,
    /// Its `file` is null until C has seen it.
    shared: CStream,
}

impl File {
    pub fn new(stream: Stream) -> File {
        File { stream: Some(stream), shared: CStream { file: std::ptr::null_mut(), closer: 0 } }
    }

    #[inline]
    fn stream(&mut self) -> &mut Option<Stream> {
        if !self.shared.file.is_null()
            && self.shared.closer == 0
            && let Some(stream) = self.stream.take()
        {
            stream.forget();
        }
        &mut self.stream
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.stream();
    }
}

/// The stream of an open file.
pub(super) enum Borrowed<'a> {
    Own(RefMut<'a, Stream>),
    Foreign(Stream),
}

impl Deref for Borrowed<'_> {
    type Target = Stream;

    #[inline]
    fn deref(&self) -> &Stream {
        match self {
            Borrowed::Own(stream) => stream,
            Borrowed::Foreign(stream) => stream,
        }
    }
}

impl DerefMut for Borrowed<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Stream {
        match self {
            Borrowed::Own(stream) => stream,
            Borrowed::Foreign(stream) => stream,
        }
    }
}

#[inline]
fn own(value: &Value) -> Option<RefMut<'_, File>> {
    value.userdata()?.borrow_mut()
}

fn foreign(value: Value) -> Option<NonNull<CStream>> {
    let block = value.as_userdata().filter(|userdata| userdata.is_stream())?.block()?;
    (block.len() >= size_of::<CStream>()).then(|| block.cast())
}

#[inline]
pub(super) fn is_file(value: &Value) -> bool {
    own(value).is_some() || foreign(*value).is_some()
}

/// The stream of a file that is open.
#[inline]
pub(super) fn stream(value: &Value) -> Option<Borrowed<'_>> {
    if let Some(file) = own(value) {
        return RefMut::filter_map(file, |file| file.stream().as_mut()).ok().map(Borrowed::Own);
    }
    // SAFETY: C has declared the block a stream, whose `FILE` is open while it has a closer.
    unsafe {
        let CStream { file, closer } = foreign(*value)?.read();
        NonNull::new(file).filter(|_| closer != 0).map(|file| Stream::foreign(file))
    }
    .map(Borrowed::Foreign)
}

/// Leaves one of the library's own files closed.
pub(super) fn take_stream(value: &Value) -> Option<Stream> {
    let mut file = own(value)?;
    let stream = file.stream().take();
    file.shared.closer = 0;
    stream
}

/// Leaves an open file of C's closed, and gives the function that must be called to make that so.
pub(super) fn take_foreign_closer(vm: &mut Vm, value: Value) -> Result<Option<Value>> {
    let (Some(stream), Some(linker)) = (foreign(value), vm.library.linker) else { return Ok(None) };
    // SAFETY: C has declared the block a stream, whose closer is a `lua_CFunction` or null.
    unsafe {
        match std::mem::take(&mut (*stream.as_ptr()).closer) {
            0 => Ok(None),
            closer => (linker.function_at)(vm, closer).map(Some),
        }
    }
}

/// What C sees of one of the library's own files. It lasts as long as the file.
pub fn share_with_c(value: Value, closer: usize) -> Option<NonNull<CStream>> {
    let mut file = own(&value)?;
    if file.shared.file.is_null()
        && let Some(stream) = &mut file.stream
    {
        file.shared = CStream { file: stream.share(), closer };
    }
    Some(NonNull::from(&mut file.shared))
}
