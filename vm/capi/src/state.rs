//! What a `lua_State` is: an extension of a coroutine, made when C first sees that.
//!
//! Invariants:
//! 1. A state lives as long as its coroutine, and the main coroutine has one before any other.
//! 2. C code runs only while the VM's own code waits for it. So [`State::vm`] is the only way to the
//!    VM, and what it gives is not kept across another use of the state.
//! 3. Every object that is put into a state passes its coroutine's write barrier.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::rc::Rc;

use moonwake_heap::{
    Catch, Charge, Extension, Frame, Gc, List, Marker, Native, OutOfMemory, Role, Status, Str,
    Table, Thread, Value, interrupt,
};
use moonwake_vm::foreign::{
    Access, Defined, Error, NativeDef, Result, Vm, assign_role, define_routines, jit_options,
};

use crate::abi::{REGISTRY, Text, status};
use crate::fiber::{Fiber, Pool, Suspender};
use crate::stack::{Stack, Window};

pub type CFunction = extern "C" fn(&State) -> c_int;
pub type KFunction = extern "C" fn(&State, c_int, isize) -> c_int;
pub type HookFunction = extern "C" fn(&State, *mut c_void);
pub type Allocator = unsafe extern "C" fn(*mut c_void, *mut c_void, usize, usize) -> *mut c_void;

/// A `lua_KFunction` and its context.
pub type Continuation = (KFunction, isize);

/// What a C function does with the results of its call.
#[derive(Clone, Copy)]
pub struct Sequel {
    /// How many it wants, or all if that is negative.
    pub wanted: c_int,
    /// The first is no result, but says whether the call succeeded.
    pub has_verdict: bool,
    /// Without one, the coroutine cannot yield during the call.
    pub continuation: Option<Continuation>,
    /// Other C code can index its values meanwhile, as it can during a `lua_resume`.
    pub shows_values: bool,
}

impl Sequel {
    /// That of a plain call.
    #[inline(always)]
    pub fn new(wanted: c_int, continuation: Option<Continuation>) -> Sequel {
        Sequel { wanted, has_verdict: false, continuation, shows_values: false }
    }

    pub fn with_verdict(self) -> Sequel {
        Sequel { has_verdict: true, ..self }
    }
}

/// Why a C function has suspended its fiber.
#[derive(Default)]
pub enum Request {
    /// Compiled code must leave, so that there are heap frames.
    #[default]
    Frames,
    Raise(Error),
    /// The last `count` values are a native, which has failed so without a frame, and its arguments.
    RaiseFor {
        count: usize,
        error: Error,
    },
    /// The last `count` values are a function in Lua and its arguments.
    Call {
        count: usize,
        sequel: Sequel,
        keeps_fiber: bool,
    },
}

/// A C function that waits for a call.
pub struct Waiting {
    /// The index of its frame, and the flags that this had.
    pub frame: usize,
    pub flags: u8,
    /// The window to go back to when it ends, and its own.
    pub outer: Window,
    pub own: Window,
    pub sequel: Sequel,
    /// Gone once the coroutine has yielded, since an idle coroutine must not keep a native stack.
    pub fiber: Option<Box<Fiber<State>>>,
}

/// The library's Lua code for C functions. Errors in it have no position, as errors in C have none.
const ROUTINES: &str = r#"
    function c_relay(f, ...) return true, f(...) end
    function c_protect(f, handler, ...) return true, f(...) end
    function c_poll() end
    function c_length(a) return #a end
    function c_concat(a, b) return a .. b end

    function c_compare(op, a, b)
      if op == 0 then return a == b elseif op == 1 then return a < b else return a <= b end
    end

    function c_arith(op, a, b)
      if op == 0 then return a + b elseif op == 1 then return a - b elseif op == 2 then return a * b
      elseif op == 3 then return a % b elseif op == 4 then return a ^ b elseif op == 5 then return a / b
      elseif op == 6 then return a // b elseif op == 7 then return a & b elseif op == 8 then return a | b
      elseif op == 9 then return a ~ b elseif op == 10 then return a << b elseif op == 11 then return a >> b
      elseif op == 12 then return -a else return ~a end
    end"#;

/// The function of a fresh coroutine that C has seen. The real one is on top of its state's stack.
static START: NativeDef = NativeDef::helper("c.start", Access::Frames, |vm, args| {
    let state = State::of(vm, vm.thread)?;
    let function =
        state.stack.get(-1).ok_or_else(|| Error::runtime("cannot resume dead coroutine"))?;
    state.stack.drop(1);
    vm.call_instead(function, args.from(1))
});

const NAME_SLOTS: usize = 128;

/// What the states of one VM share. The objects are among the library's private globals.
pub struct Shared {
    vm: Cell<*mut Vm>,
    pub fibers: Pool<State>,
    /// The way out of the C function that is running, which belongs to the running coroutine.
    pub running: Cell<Option<Suspender<State>>>,
    /// Compiled code has called that function, and has not left.
    pub is_under_compiled_code: Cell<bool>,
    /// A call that took a shortcut is being ended, which may go on with its caller. Another
    /// shortcut meanwhile would recurse in Rust.
    pub is_leaving_shortcut: Cell<bool>,
    pub request: Cell<Request>,
    /// A request that is taken as made after each allocation, to test the collector.
    pub stress: u8,
    pub relay: Value,
    pub protect: Value,
    pub poll: Value,
    start: Value,
    /// Keeps values for as long as the VM, under keys that say what they are.
    pub kept: Gc<Table>,
    /// Short strings that C has named, by a hash of its pointer. Most are literals.
    names: [Cell<Option<Gc<Str>>>; NAME_SLOTS],
    /// The native that calls C's hooks, and the hook of coroutines that have inherited one.
    pub hook_caller: Cell<Value>,
    pub latest_hook: Cell<Option<HookFunction>>,
    pub panic: Cell<Option<CFunction>>,
    pub allocator: Cell<Option<(Allocator, *mut c_void)>>,
    /// `lua_newstate` has made the VM.
    pub owns_vm: Cell<bool>,
}

impl Shared {
    fn new(vm: &mut Vm) -> Result<Shared> {
        let routines = moonwake_syntax::compile(ROUTINES.as_bytes());
        define_routines(vm, routines.expect("the routines compile"))?;
        let unyielding = vm.field(vm.private, "c_protect").as_closure().expect("it is a routine");
        let role =
            Role { catch: Catch::WithHandler, frame_flags: Frame::NO_YIELD, ..Role::default() };
        assign_role(&unyielding.proto, role);
        let (kept, start) = (vm.heap.new_table(), vm.new_native(&START, &[]));
        vm.private.set_field(&mut vm.heap, "c_kept", kept)?;
        vm.private.set_field(&mut vm.heap, "c_start", start)?;
        let [relay, protect, poll] =
            ["c_relay", "protect", "c_poll"].map(|name| vm.field(vm.private, name));
        Ok(Shared {
            stress: if jit_options(vm).stress_collector { interrupt::COLLECT } else { 0 },
            vm: Cell::new(vm),
            fibers: Pool::new(),
            running: Cell::new(None),
            is_under_compiled_code: Cell::new(false),
            is_leaving_shortcut: Cell::new(false),
            request: Cell::default(),
            relay,
            protect,
            poll,
            start: start.into(),
            kept,
            names: [const { Cell::new(None) }; NAME_SLOTS],
            hook_caller: Cell::default(),
            latest_hook: Cell::new(None),
            panic: Cell::new(None),
            allocator: Cell::new(None),
            owns_vm: Cell::new(false),
        })
    }

    /// C code is about to run, while `vm` waits.
    #[inline(always)]
    pub fn lend(&self, vm: &mut Vm) {
        self.vm.set(vm);
    }
}

/// C's `lua_State`.
pub struct State {
    pub stack: Stack,
    pub thread: Gc<Thread>,
    pub shared: Rc<Shared>,
    /// What a fiber is to run next.
    pub job: Cell<CFunction>,
    /// The continuation that is to run, and how the latest call has ended.
    pub continuation: Cell<Option<Continuation>>,
    pub status: Cell<c_int>,
    pub waiting: RefCell<List<Waiting>>,
    /// The offsets of the slots that are to be closed, in rising order.
    pub closables: RefCell<List<usize>>,
    /// The last of those, or 0.
    pub last_closable: Cell<usize>,
    /// Where `lua_resume` has put the values of the latest yield.
    pub yielded_at: Cell<usize>,
    pub hook: Cell<Option<HookFunction>>,
    /// The program's own hook, while one of C's is in its place.
    pub displaced_hook: Cell<Value>,
    /// The running hook has asked to yield.
    pub hook_yields: Cell<bool>,
    pub is_main: bool,
    _charge: Charge,
}

/// Modules use the word before a state as they like.
#[repr(C)]
struct Extended {
    extra: Cell<usize>,
    state: State,
}

impl Extension for Extended {
    fn trace(&self, marker: &mut Marker) {
        let state = &self.state;
        state.stack.trace(marker);
        marker.value(state.displaced_hook.get());
        if state.is_main {
            state.shared.names.iter().for_each(|name| marker.optional(name.get()));
        }
    }

    fn suspend(&self) {
        let mut waiting = self.state.waiting.borrow_mut();
        // One that yields has let go of its own. Those below an earlier yield have none either.
        let own = waiting.last().is_some_and(|last| last.fiber.is_none()).into();
        let fibers = waiting.iter_mut().rev().skip(own).map_while(|waiting| waiting.fiber.take());
        fibers.for_each(|fiber| self.state.shared.fibers.give_up(fiber));
    }

    fn unwind(&self, survivors: usize) {
        let state = &self.state;
        let mut waiting = state.waiting.borrow_mut();
        let kept = waiting.partition_point(|waiting| waiting.frame < survivors);
        for ended in waiting.drain(kept..).rev() {
            ended.fiber.into_iter().for_each(|fiber| state.shared.fibers.give_up(fiber));
            state.abandon(ended.outer);
        }
        state.lie_dormant();
    }
}

fn extended(thread: &Thread) -> Option<&'static Extended> {
    let extension: &dyn Extension = &**thread.extension.get()?;
    // SAFETY: nothing else extends coroutines. Invariant 1 is why the lifetime is long enough.
    Some(unsafe { &*std::ptr::from_ref(extension).cast() })
}

impl State {
    /// The state of a coroutine. It must not be used once that has died.
    #[inline(always)]
    pub fn of(vm: &mut Vm, thread: Gc<Thread>) -> Result<&'static State> {
        match extended(&thread) {
            Some(extended) => Ok(&extended.state),
            None => State::new(vm, thread),
        }
    }

    #[cold]
    fn new(vm: &mut Vm, thread: Gc<Thread>) -> Result<&'static State> {
        extern "C" fn nothing(_: &State) -> c_int {
            0
        }
        let is_main = thread == vm.main_thread;
        let shared = match is_main {
            true => Rc::new(Shared::new(vm)?),
            false => Rc::clone(&State::of(vm, vm.main_thread)?.shared),
        };
        let meter = vm.heap.meter();
        let state = State {
            stack: Stack::new(meter),
            thread,
            is_main,
            shared,
            job: Cell::new(nothing),
            continuation: Cell::new(None),
            status: Cell::new(status::OK),
            waiting: RefCell::new(meter.list()),
            closables: RefCell::new(meter.list()),
            last_closable: Cell::new(0),
            yielded_at: Cell::new(usize::MAX),
            hook: Cell::new(None),
            displaced_hook: Cell::default(),
            hook_yields: Cell::new(false),
            _charge: meter.charge(size_of::<Extended>()),
        };
        let extra = extended(&vm.main_thread).map_or(0, |main| main.extra.get()).into();
        thread.extension.get_or_init(|| Box::new(Extended { extra, state }));
        let state = State::of(vm, thread)?;
        if thread.status.get() == Status::Fresh {
            let function =
                std::mem::replace(&mut thread.stack.borrow().values[0], state.shared.start);
            state.stack.try_push(function);
            vm.heap.barrier(thread);
        }
        Ok(state)
    }

    #[expect(clippy::mut_from_ref, reason = "invariant 2")]
    #[inline(always)]
    pub fn vm(&self) -> &mut Vm {
        // SAFETY: invariant 2.
        unsafe { &mut *self.shared.vm.get() }
    }

    /// The pointer to the VM, for whoever frees that.
    pub fn vm_address(&self) -> *mut Vm {
        self.shared.vm.get()
    }

    /// The value at an index or a pseudo-index, if there is one.
    #[inline(always)]
    pub fn find(&self, index: c_int) -> Option<Value> {
        self.stack.get(index).or_else(|| match index {
            REGISTRY => Some(self.vm().registry.into()),
            _ => self.upvalue(index).map(|(function, n)| function.upvalue(n)),
        })
    }

    #[inline(always)]
    pub fn get(&self, index: c_int) -> Value {
        self.find(index).unwrap_or(Value::NIL)
    }

    /// The running function and the place among its upvalues, if a pseudo-index names one.
    #[inline]
    fn upvalue(&self, index: c_int) -> Option<(Gc<Native>, usize)> {
        let n = usize::try_from(REGISTRY.wrapping_sub(index)).ok().filter(|&n| n > 0)?;
        let function = self.stack.function().as_native()?;
        (function.def().is_foreign && n < function.upvalues().len()).then_some((function, n))
    }

    #[inline(always)]
    pub fn set(&self, index: c_int, value: Value) {
        if self.stack.set(index, value) {
            self.note_store(value);
        } else if let Some((function, n)) = self.upvalue(index) {
            function.set_upvalue(&mut self.vm().heap, n, value);
        }
    }

    /// The write barrier.
    #[inline(always)]
    pub fn note_store(&self, value: Value) {
        self.vm().heap.barrier_for(self.thread, value);
    }

    /// Makes room to push this many values.
    pub fn make_room(&self, more: usize) -> std::result::Result<(), OutOfMemory> {
        if self.stack.disarm() {
            self.revive();
        }
        self.stack.reserve(&self.vm().heap, more)
    }

    /// The next value that a finished coroutine gets makes it fresh, since that may be a function
    /// for `coroutine.resume` to start.
    pub fn lie_dormant(&self) {
        if self.thread.status.get() == Status::Finished {
            self.stack.arm();
        }
    }

    /// Lets a finished coroutine start again, with the function on top of its stack.
    pub fn revive(&self) {
        if self.thread.status.get() == Status::Finished {
            let mut stack = self.thread.stack.borrow();
            stack.frames.clear();
            stack.values.clear();
            stack.values.push(self.shared.start);
            self.thread.status.set(Status::Fresh);
            self.note_store(self.shared.start);
        }
    }

    /// Puts back what running Lua code on a fresh coroutine has overwritten.
    pub fn stay_fresh(&self) {
        if self.thread.status.get() == Status::Fresh {
            self.thread.status.set(Status::Finished);
            self.revive();
        }
    }

    /// Ends a C function that has failed. The VM closes its slots.
    pub fn abandon(&self, outer: Window) {
        self.forget_closables(outer.end());
        self.stack.restore(outer);
    }

    /// The slots from this offset on are no longer to be closed.
    pub fn forget_closables(&self, first: usize) {
        let mut closables = self.closables.borrow_mut();
        let kept = closables.partition_point(|&offset| offset < first);
        closables.truncate(kept);
        self.last_closable.set(closables.last().copied().unwrap_or(0));
    }

    /// The string that C names, and whether it has named it by this pointer before.
    #[inline(always)]
    pub fn name(&self, text: Text) -> std::result::Result<(Gc<Str>, bool), OutOfMemory> {
        let address = text.pointer().addr();
        let slot = &self.shared.names[(address ^ address >> 7) % NAME_SLOTS];
        match slot.get().filter(|&name| text.spells(name)) {
            Some(name) => Ok((name, true)),
            None => self.new_name(text, slot).map(|name| (name, false)),
        }
    }

    #[inline(never)]
    fn new_name(
        &self,
        text: Text,
        slot: &Cell<Option<Gc<Str>>>,
    ) -> std::result::Result<Gc<Str>, OutOfMemory> {
        let vm = self.vm();
        let name = vm.heap.string(text.bytes())?;
        if name.is_short() {
            slot.set(Some(name));
            vm.heap.barrier(vm.main_thread);
        }
        Ok(name)
    }
}
