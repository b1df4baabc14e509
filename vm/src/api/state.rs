//! Who may use the VM and when, and the roots of handles.
//!
//! Invariant: there is one way to the VM, the pointer in `State::vm`, and whoever uses the VM has
//! taken it from there. A Rust function that Lua calls puts its own borrow there while it runs. So
//! code that the VM runs at any other moment, such as a userdata's `Drop`, finds nothing.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::ptr::NonNull;
use std::rc::{Rc, Weak};

use moonwake_heap::{Value as Raw, interrupt};

use super::interrupt::Alarm;
use super::side_stack::WayOut;
use super::{Error, Lua, Result, Table};
use crate::jit::Engine;
use crate::vm::{Pins, Vm};

/// How much of the VM the running Rust code may use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// It may make strings and userdata, and pass handles on.
    Values,
    /// It may also read and change tables.
    Tables,
    /// It may also run Lua code and collect.
    Everything,
}

/// What the running Rust code is allowed.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub reach: Reach,
    /// Compiled code has called it, and must leave before Lua code or the collector runs.
    pub way_out: Option<WayOut>,
}

pub(super) struct State {
    /// From `Box::into_raw`.
    owned: NonNull<Engine>,
    vm: Cell<Option<(NonNull<Vm>, Grant)>>,
    pub globals: Raw,
    pub anchors: Rc<Anchors>,
    pub alarm: Alarm,
    /// How many calls of Lua from Rust are in progress.
    pub depth: Cell<u32>,
    pub is_closing: Cell<bool>,
    /// The latest `os.exit` asked for the VM to be closed.
    pub exit_closes: Cell<bool>,
    /// The panic of a Rust function, on its way past Lua's frames.
    pub panic: Cell<Option<Box<dyn Any + Send>>>,
    pub metatables: RefCell<HashMap<TypeId, Table>>,
    /// The host's own values, each a `RefCell` of its type.
    pub app_data: RefCell<HashMap<TypeId, Rc<dyn Any>>>,
    /// The coroutine that an asynchronous call is resuming.
    pub driven: Cell<Raw>,
}

impl State {
    pub fn new(mut engine: Box<Engine>) -> Rc<State> {
        let vm = &mut engine.vm;
        let (globals, pins) = (vm.globals.into(), Rc::clone(&vm.pins));
        let owned = NonNull::from(Box::leak(engine));
        Rc::new_cyclic(|state| State {
            owned,
            vm: Cell::new(Some((owned.cast(), Grant { reach: Reach::Everything, way_out: None }))),
            globals,
            anchors: Rc::new(Anchors { pins, state: state.clone() }),
            // SAFETY: nobody else has the VM yet, and `drop` disconnects before it frees that.
            alarm: unsafe { Alarm::new(&owned.as_ref().heap.context.interrupt) },
            depth: Cell::new(0),
            is_closing: Cell::new(false),
            exit_closes: Cell::new(false),
            panic: Cell::new(None),
            metatables: RefCell::default(),
            app_data: RefCell::default(),
            driven: Cell::default(),
        })
    }

    /// Lets `action` use this much of the VM, through the API. It must not unwind.
    #[inline]
    pub fn lend<T>(&self, vm: &mut Vm, grant: Grant, action: impl FnOnce() -> T) -> T {
        self.vm.set(Some((vm.into(), grant)));
        let result = action();
        // A panic inside the VM has left it in no state to go on in.
        if self.vm.take().is_none() {
            std::process::abort();
        }
        result
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.alarm.disconnect();
        // SAFETY: it was a box, and whoever uses the VM holds the state.
        drop(unsafe { Box::from_raw(self.owned.as_ptr()) });
    }
}

impl Lua {
    /// Runs `action` on the VM. Every object that the caller still needs must be in a handle.
    #[inline(always)]
    pub(super) fn with_vm<T>(
        &self,
        needed: Reach,
        action: impl FnOnce(&mut Vm) -> Result<T>,
    ) -> Result<T> {
        let (mut pointer, mut grant) = match self.0.vm.get() {
            Some((pointer, grant)) if grant.reach >= needed => (pointer, grant),
            Some((_, Grant { reach: Reach::Values, .. })) => {
                return Err(Error::Misuse("a pure function cannot use the VM"));
            }
            Some(_) => {
                return Err(Error::Misuse(
                    "a leaf function cannot run Lua, use coroutines or set limits",
                ));
            }
            None => return Err(Error::Misuse("the VM is in the middle of something else")),
        };
        self.0.vm.set(None);
        // SAFETY: the module's invariant.
        let wants_collection =
            || unsafe { pointer.as_ref() }.heap.requests() & interrupt::COLLECT != 0;
        if let Some(way_out) =
            grant.way_out.take_if(|_| needed == Reach::Everything || wants_collection())
        {
            // SAFETY: a grant is only in the state while the function that it was lent to runs.
            unsafe { way_out.leave() };
        }
        let may_collect = grant.reach == Reach::Everything && grant.way_out.is_none();
        // SAFETY: the module's invariant.
        let vm = unsafe { pointer.as_mut() };
        // A host that runs no Lua code reaches no poll.
        if may_collect && vm.heap.take_request(interrupt::COLLECT) {
            vm.collect(false, vm.stack.frame_end());
        }
        let outcome = action(vm);
        self.0.vm.set(Some((pointer, grant)));
        outcome
    }
}

/// What the handles of one VM share. It outlives the VM if they do.
pub(super) struct Anchors {
    pins: Rc<RefCell<Pins>>,
    state: Weak<State>,
}

impl Anchors {
    #[inline]
    pub fn hold(self: &Rc<Anchors>, object: Raw) -> Handle {
        Handle { object, slot: self.pins.borrow_mut().add(object), anchors: Rc::clone(self) }
    }

    #[inline]
    pub fn lua(&self) -> Result<Lua> {
        self.state
            .upgrade()
            .map_or_else(|| Err(Error::Misuse("the VM has been dropped")), |state| Ok(Lua(state)))
    }
}

/// Keeps an object alive, though not its VM.
pub(super) struct Handle {
    /// Valid only while the VM exists, so it must be followed only inside `with_vm`.
    pub object: Raw,
    slot: usize,
    pub anchors: Rc<Anchors>,
}

impl Clone for Handle {
    fn clone(&self) -> Handle {
        self.anchors.hold(self.object)
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        self.anchors.pins.borrow_mut().remove(self.slot);
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Handle) -> bool {
        self.object == other.object && Rc::ptr_eq(&self.anchors, &other.anchors)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.object.bits())
    }
}
