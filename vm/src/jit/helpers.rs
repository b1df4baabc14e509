//! The functions that compiled code calls.
//!
//! Invariant: a helper never collects, runs Lua code, changes frames or unwinds, and touches no
//! more than it declares. One that cannot do its job *declines*, without any effect, and the trace
//! leaves so that the interpreter does it instead.

use std::ptr::NonNull;

use moonwake_backend::{Context, Runtime};
use moonwake_heap::{Event, Gc, HashPart, Location, Naming, Piece, Str, Table, Thread, Value};
use moonwake_ir::{Areas, ChainSearch, Const, Effects, ResultCache, Role, Slot, TypeId};
use moonwake_syntax::{Number, float_mod, float_pow, number_le, number_lt, shift_left};

use super::catalog::area;
use crate::exec::store;
use crate::library::Search;
use crate::native::{Access, Args, Defined, NativeDef, Unfinished};
use crate::vm::Vm;

pub struct Helper {
    pub name: &'static str,
    pub function: unsafe extern "C" fn(*mut Context, *const Slot, usize) -> Slot,
    pub effects: Effects,
    pub role: Option<fn(TypeId) -> Role>,
    pub fold: Option<fn(&[Const]) -> Const>,
    pub search: Option<ChainSearch>,
    pub is_load: bool,
    pub cache: Option<ResultCache>,
}

/// Strings up to this length are made without any chance of failure.
pub const SMALL_STRING: i64 = Str::LONGEST_SMALL as i64;

/// The arguments of a helper. The recorder passes the kinds that the helper reads them as.
#[derive(Clone, Copy)]
struct Arguments<'a>(&'a [Slot]);

impl Arguments<'_> {
    fn int(self, n: usize) -> i64 {
        self.0[n].bits as i64
    }

    fn value(self, n: usize) -> Value {
        // SAFETY: the argument is a dynamic value of this VM, and slots are laid out like values.
        unsafe { Value::read_fresh(std::ptr::from_ref(&self.0[n]).cast()) }
    }

    fn values(self, first: usize) -> impl ExactSizeIterator<Item = Value> + Clone {
        (first..self.0.len()).map(move |n| self.value(n))
    }

    /// The ranges of strings that the optimizer passes for a string that it has not made.
    #[inline(always)]
    fn pieces(self, first: usize) -> impl ExactSizeIterator<Item = Piece> + Clone {
        self.0[first..].as_chunks::<3>().0.iter().map(|piece| {
            let piece = Arguments(piece);
            let (string, start) = (piece.string(0), piece.int(1) as usize);
            (string, start..start + usize::try_from(piece.int(2)).unwrap_or(string.len()))
        })
    }

    fn table(self, n: usize) -> Gc<Table> {
        // SAFETY: the argument is the payload of a table.
        unsafe { Gc::from_address(self.0[n].bits as usize) }
    }

    fn thread(self, n: usize) -> Gc<Thread> {
        // SAFETY: the argument is the payload of a thread.
        unsafe { Gc::from_address(self.0[n].bits as usize) }
    }

    fn string(self, n: usize) -> Gc<Str> {
        // SAFETY: the argument is the payload of a string.
        unsafe { Gc::from_address(self.0[n].bits as usize) }
    }
}

/// # Safety
/// Compiled code passed `context` on from `run`, so it is the VM's address and nobody borrows it.
#[inline(always)]
unsafe fn vm_of<'a>(context: *mut Context) -> &'a mut Vm {
    // SAFETY: the caller's promise.
    unsafe { &mut *context.cast::<Vm>() }
}

pub const RUNTIME: Runtime = {
    unsafe extern "C" fn allocate(context: *mut Context, bytes: usize) -> *mut u8 {
        // SAFETY: only compiled code calls this.
        NonNull::as_ptr(unsafe { vm_of(context) }.heap.allocate_bytes(bytes))
    }
    unsafe extern "C" fn remember(context: *mut Context, object: *mut u8) {
        // SAFETY: only compiled code calls this, with an object that it has stored into.
        let (heap, object) =
            unsafe { (&mut vm_of(context).heap, Gc::from_address(object as usize)) };
        match std::mem::take(&mut heap.context.stored_item) {
            0 => heap.remember(object),
            item => heap.remember_place(object, item),
        }
    }
    Runtime { allocate, remember }
};

const fn reads(reads: Areas) -> Effects {
    Effects { reads, ..Effects::PURE }
}

const fn writes(writes: Areas) -> Effects {
    Effects { reads: area::TABLES, writes, ..Effects::PURE }
}

/// For a helper that fills the context's results, which no later call may be taken to have done.
const fn with_results(effects: Effects) -> Effects {
    Effects { external: true, ..effects }
}

macro_rules! helper {
    ($name:expr, $effects:expr, |$vm:pat_param, $args:ident| $body:expr) => {{
        unsafe extern "C" fn call(context: *mut Context, slots: *const Slot, count: usize) -> Slot {
            // SAFETY: only compiled code and resume data call this, with `count` arguments.
            let call = unsafe { (vm_of(context), std::slice::from_raw_parts(slots, count)) };
            let ($vm, $args) = (call.0, Arguments(call.1));
            Value::from($body).to_slot()
        }
        Helper {
            name: $name,
            function: call,
            effects: $effects,
            role: None,
            fold: None,
            search: None,
            is_load: false,
            cache: None,
        }
    }};
}

/// Declares pure functions of numbers, which the optimizer can also compute.
macro_rules! numeric_helpers {
    ($($static:ident $name:literal ($($arg:ident: $type:ty),*) -> $kind:ident = $body:expr;)*) => {$(
        pub static $static: Helper = {
            fn compute(bits: impl Fn(usize) -> u64) -> Value {
                let mut next = (0..).map(bits);
                $(let $arg = <$type>::from_ne_bytes(next.next().unwrap_or(0).to_ne_bytes());)*
                Value::from($body)
            }
            let fold = |args: &[Const]| {
                let result = compute(|n| args[n].to_slot().bits).to_slot();
                Const::from_slot(moonwake_ir::Kind::$kind, result)
            };
            let helper = helper!($name, Effects::PURE, |_, args| compute(|n| args.0[n].bits));
            Helper { fold: Some(fold), ..helper }
        };
    )*};
}

numeric_helpers! {
    FLOAT_MOD "float_mod" (a: f64, b: f64) -> Float = float_mod(a, b);
    FLOAT_POW "float_pow" (a: f64, b: f64) -> Float = float_pow(a, b);
    SHIFT_LEFT "shift_left" (a: i64, b: i64) -> Int = shift_left(a, b);
    FLOAT_BITS "float_bits" (a: f64) -> Int = a.to_bits() as i64;
    SIN "sin" (a: f64) -> Float = a.sin();
    COS "cos" (a: f64) -> Float = a.cos();
    TAN "tan" (a: f64) -> Float = a.tan();
    EXP "exp" (a: f64) -> Float = a.exp();
    LOG "log" (a: f64) -> Float = a.ln();
}

const EXTERNAL: Effects = Effects { external: true, ..Effects::PURE };

pub static RANDOM_FLOAT: Helper =
    helper!("random_float", EXTERNAL, |vm, _args| vm.library.random.float());

/// `(low, high)`, in that order.
pub static RANDOM_INT: Helper =
    helper!("random_int", EXTERNAL, |vm, args| vm.library.random.between(args.int(0), args.int(1)));

/// `(a, b)`: how two numbers compare. It is negative, zero, positive, or 2 if one is NaN.
pub static COMPARE_NUMBERS: Helper = helper!("compare_numbers", Effects::PURE, |_, args| {
    let [a, b] = [0, 1].map(|n| args.value(n).as_number().unwrap_or(Number::Int(0)));
    match (number_lt(a, b), number_le(a, b), number_lt(b, a)) {
        (true, ..) => -1_i64,
        (_, true, _) => 0,
        (.., true) => 1,
        _ => 2,
    }
});

pub static COMPARE_STRINGS: Helper = helper!("compare_strings", Effects::PURE, |_, args| {
    args.string(0).order(args.string(1)) as i64
});

pub static STRINGS_EQUAL: Helper = Helper {
    role: Some(Role::Equal),
    ..helper!("strings_equal", Effects::PURE, |_, args| i64::from(
        args.string(0).equals(args.string(1))
    ))
};

/// `(strings…)`, or null and pieces as for [`KEY`]. Together they are small.
pub static CONCAT: Helper = Helper {
    role: Some(Role::Splice),
    ..helper!("concat", Effects::PURE, |vm, args| match args.0 {
        [Slot { bits: 0, .. }, ..] => vm.heap.splice_small(args.pieces(1)),
        _ => vm.heap.concat_small((0..args.0.len()).map(|n| args.string(n))),
    })
};

/// `(string, start, small length)`
pub static SLICE: Helper = Helper {
    role: Some(Role::Slice),
    ..helper!("slice", Effects::PURE, |vm, args| {
        match &args.string(0).bytes()[args.int(1) as usize..][..args.int(2) as usize] {
            &[byte] => vm.heap.character(byte),
            bytes => vm.heap.small_string(bytes),
        }
    })
};

/// The most bytes that [`UNPACK_BYTES`] takes.
pub const MOST_PACKED: usize = 16;

/// `(low word, high word, count)`: the string of so many of their bytes, from the lowest.
pub static UNPACK_BYTES: Helper = helper!("unpack_bytes", Effects::PURE, |vm, args| {
    let packed = u128::from(args.0[1].bits) << 64 | u128::from(args.0[0].bits);
    vm.heap.small_string(&packed.to_le_bytes()[..args.int(2) as usize])
});

/// `(strings and numbers…)`: their concatenation, or nil to decline.
pub static JOIN: Helper = helper!("join", Effects::PURE, |vm, args| vm.join(args.values(0)).ok());

/// `(long string, strings and numbers…)`: the same, for a string that nothing else refers to.
pub static APPEND: Helper = helper!("append", EXTERNAL, |vm, args| {
    // SAFETY: the recorder has checked the function's code, and appending in place stops before
    // anything else can reach its variables.
    unsafe { vm.append(args.string(0), args.values(1)) }
});

/// `(table, string)`, or the table and each piece of a string as a string, a start and a length, where
/// -1 stands for all of it. Gives what the table takes for the same key, and makes no short string.
pub static KEY: Helper = Helper {
    role: Some(Role::Key),
    ..helper!("key", reads(Areas(area::FIELDS.0 | area::KEYS.0)), |vm, args| {
        match args.0.len() {
            2 => args.string(1),
            _ => vm.heap.key_in_pieces(args.table(0), args.pieces(1)),
        }
    })
};

/// The same with a string in the table's place, to which the result will be compared by address.
pub static COMPARAND: Helper = Helper {
    role: Some(Role::Key),
    ..helper!("comparand", Effects::PURE, |vm, args| match args.0.len() {
        2 => args.string(1),
        _ => vm.heap.comparand_in_pieces(args.string(0), args.pieces(1)),
    })
};

/// `(string)`: the number that it spells, or nil.
pub static TO_NUMBER: Helper = helper!("to_number", Effects::PURE, |_, args| {
    moonwake_syntax::parse_number(args.string(0).bytes())
});

pub const NO_MATCH: i64 = -1;
const DECLINED: i64 = -2;

/// Declares a helper `(subject, pattern, position)` that gives the start of a range in its high
/// half and the end in its low one, or a negative number.
macro_rules! search_helper {
    ($name:literal, $search:ident) => {
        helper!($name, Effects::PURE, |vm, args| {
            let span = Search::$search.span(vm, args.string(0), args.string(1), args.int(2));
            span.map_or(DECLINED, |span| {
                span.map_or(NO_MATCH, |span| (span.start << 32 | span.end) as i64)
            })
        })
    };
}

pub static FIND: Helper = search_helper!("find", Find);
pub static FIND_PLAINLY: Helper = search_helper!("find_plainly", FindPlainly);
pub static MATCH: Helper = search_helper!("match", Match);

/// `(table, short string)`
pub static GET_NAME: Helper = helper!("get_name", reads(area::FIELDS_AND_HASH), |_, args| {
    args.table(0).get_short(args.string(1))
});

/// `(table, string)`
pub static GET: Helper = helper!("get", reads(area::FIELDS_AND_HASH), |_, args| args
    .table(0)
    .raw_get(args.string(1).into()));

/// `(table)`
pub static LENGTH: Helper =
    helper!("length", reads(area::ITEMS_AND_HASH), |_, args| args.table(0).len() as i64);

/// `(hash part, link, key)`: the link of the key's entry, or 0. Compiled code has it inline.
pub static FIND_ENTRY: Helper = Helper {
    search: Some(ChainSearch::new(
        size_of::<HashPart>() as u32,
        HashPart::ENTRY_SIZE as u32,
        HashPart::LINK_OFFSET as u32,
    )),
    ..helper!("find_entry", reads(area::KEYS), |_, args| {
        // SAFETY: the argument is a table's hash part.
        let part = unsafe { Gc::<HashPart>::from_address(args.int(0) as usize) };
        part.follow(args.int(1) as usize, args.value(2)) as i64
    })
};

/// `(table or spill, offset)`: the value in that slot, whatever its key. Compiled code has it inline.
pub static SLOT_AT: Helper = Helper {
    is_load: true,
    ..helper!("slot_at", reads(area::FIELDS), |_, args| {
        // SAFETY: guards have shown that the table's shape has this slot.
        unsafe { ((args.int(0) + args.int(1)) as *const Value).read() }
    })
};

/// `(table, packed location, value)`. It declines a store that a metamethod or a watcher might have to hear of.
pub static OVERWRITE: Helper = helper!("overwrite", writes(area::FIELDS), |vm, args| {
    let (table, value) = (args.table(0), args.value(2));
    // SAFETY: guards have shown that the table's shape is shared, and has this slot inline.
    unsafe {
        let location = Location::unpack(args.int(1) as u16);
        let is_plain =
            table.shape().admits(location, value.tag()) && !table.load(location).is_nil();
        if is_plain {
            table.store(&mut vm.heap, location, value);
        }
        i64::from(is_plain)
    }
});

/// `(table, key that is no string)`
pub static GET_UNNAMED: Helper = helper!("get_unnamed", reads(area::ITEMS_AND_HASH), |_, args| {
    args.table(0).raw_get(args.value(1))
});

/// `(table, name)`: the value, perhaps inherited, or absent to decline.
pub static LOOK_UP: Helper = helper!("look_up", reads(area::TABLES), |vm, args| {
    let (table, name) = (args.table(0), args.string(1));
    match table.metatable() {
        None => table.get_among_many_shapes(name),
        Some(_) => vm.heap.look_up(table, name, false).unwrap_or(Value::ABSENT),
    }
});

/// The same for a name that is probably inherited, so that compiled code looks in the cache itself.
pub fn look_up_inherited(vm: &Vm) -> Helper {
    Helper { name: "look_up_inherited", cache: Some(vm.heap.lookup_cache()), ..LOOK_UP }
}

/// `(table, key)`: what [`LOOK_UP`] is for a name.
pub static LOOK_UP_KEY: Helper = helper!("look_up_key", reads(area::TABLES), |_, args| {
    args.table(0).look_up_key(args.value(1)).unwrap_or(Value::ABSENT)
});

/// Stores unless `__newindex` must be called, and gives 1, or 0 to decline.
#[inline(always)]
fn assign(vm: &mut Vm, table: Gc<Table>, key: Value, value: Value, naming: Naming) -> i64 {
    let is_raw = table.lacks(Event::NewIndex) || bypasses_newindex(vm, table, key);
    i64::from(is_raw && store(&mut vm.heap, table, key, value, naming).is_ok())
}

#[inline(never)]
fn bypasses_newindex(vm: &Vm, table: Gc<Table>, key: Value) -> bool {
    vm.metamethod(table.into(), Event::NewIndex).is_nil() || !table.raw_get(key).is_nil()
}

/// `(table, string, value, naming)`. It declines a key that was never made.
pub static SET: Helper = helper!("set", writes(area::FIELDS_AND_HASH), |vm, args| {
    match args.string(1) {
        key if vm.heap.is_unused_key(key) => 0,
        key => {
            assign(vm, args.table(0), key.into(), args.value(2), Naming::ALL[args.int(3) as usize])
        }
    }
});

/// `(table, integer, value)`
pub static SET_INDEX: Helper = helper!("set_index", writes(area::ITEMS_AND_HASH), |vm, args| {
    assign(vm, args.table(0), args.int(1).into(), args.value(2), Naming::Computed)
});

/// `(table, integer, value, last key, whether it is sure)`, in a loop that fills the table.
pub static PUSH: Helper = helper!("push", writes(area::ITEMS_AND_HASH), |vm, args| {
    let (table, key) = (args.table(0), args.int(1));
    if key == table.run().keys().end && table.lacks(Event::NewIndex) {
        table.expect_keys_up_to(&mut vm.heap, args.int(3), args.int(4) != 0, args.value(2));
    }
    assign(vm, table, key.into(), args.value(2), Naming::Computed)
});

/// `(table, key that is neither a string nor a number, value)`
pub static SET_OBJECT: Helper = helper!("set_object", writes(area::KEYS_AND_HASH), |vm, args| {
    assign(vm, args.table(0), args.value(1), args.value(2), Naming::Computed)
});

/// `(table, key that is no string, value)`
pub static SET_UNNAMED: Helper =
    helper!("set_unnamed", writes(area::ITEMS_AND_HASH), |vm, args| {
        assign(vm, args.table(0), args.value(1), args.value(2), Naming::Computed)
    });

/// `(table, items stored already, items…)`: 1, or 0 to decline.
pub static SET_LIST: Helper = helper!("set_list", writes(area::ITEMS_AND_HASH), |vm, args| {
    // Collecting them would move the whole of this.
    let mut items = smallvec::SmallVec::<[Value; 16]>::new();
    args.values(2).for_each(|item| items.push(item));
    i64::from(args.table(0).set_list(&mut vm.heap, args.int(1) as usize, &items).is_ok())
});

const TRAVERSES: Effects = with_results(Effects { writes: area::HINTS, ..reads(area::CONTENTS) });

/// `(table, cursor)`: three results, which are the key, the value and the next cursor.
pub static NEXT: Helper = helper!("next_entry", TRAVERSES, |vm, args| {
    let results = &mut vm.heap.context.results;
    let mut give = |key: Value, value: Value, cursor: u64| {
        (results[0], results[1]) = (key.to_slot(), value.to_slot());
        results[2] = Value::from(cursor as i64).to_slot();
    };
    match args.table(0).next_from(args.int(1) as u64) {
        Some((key, value, cursor)) => give(key, value, cursor),
        None => give(Value::NIL, Value::NIL, 0),
    }
    3_i64
});

/// `(table, key)`: two results, which are the next key and its value. It declines a key that `next` would.
pub static NEXT_AFTER: Helper = helper!("next_after", TRAVERSES, |vm, args| {
    let (table, results) = (args.table(0), &mut vm.heap.context.results);
    table.cursor_after(args.value(1)).map_or(0_i64, |cursor| {
        let (key, value, _) = table.next_from(cursor).unwrap_or((Value::NIL, Value::NIL, 0));
        (results[0], results[1]) = (key.to_slot(), value.to_slot());
        2
    })
});

/// These two are only for the frame that a compiled loop was entered in, which stays the stack's last.
pub static VARARG_COUNT: Helper =
    helper!("vararg_count", Effects::PURE, |vm, _args| i64::from(vm.varargs_on_stack));

/// `(zero-based index)`: the value, or nil.
pub static VARARG: Helper = helper!("vararg", Effects::PURE, |vm, args| {
    let end = vm.frame().base as usize - 1;
    vm.stack.values[end - vm.varargs_on_stack as usize..end].get(args.int(0) as usize).copied()
});

const CHANGES_STACKS: Effects =
    Effects { reads: area::STACKS, writes: area::STACKS, ..Effects::PURE };

/// `(coroutine, more frames, values in all)`. Guards then test whether it has made room.
pub static GROW_STACK: Helper = helper!("grow_stack", CHANGES_STACKS, |vm, args| {
    let thread = args.thread(0);
    let mut stack = thread.stack.borrow();
    let _ = stack.reserve_frames(&vm.heap, args.int(1) as usize);
    let _ = stack.reserve(&vm.heap, args.int(2) as usize);
    0_i64
});

/// `(coroutine)`, which has ended.
pub static RELEASE_STACK: Helper = helper!("release_stack", CHANGES_STACKS, |vm, args| {
    vm.heap.release_stack(args.thread(0));
    0_i64
});

/// What [`native_call`] gives to decline arguments for which the native's body must run.
pub const NEEDS_BODY: i64 = -2;

/// `(native, arguments…)`: the number of results, [`NEEDS_BODY`], or -1 with the call left unfinished.
pub fn native_call(def: &'static NativeDef) -> Helper {
    let effects = with_results(match def.access {
        Access::NoTables => Effects::PURE,
        Access::ReadsTables => reads(area::TABLES_AND_CELLS),
        Access::WritesTables | Access::Frames => {
            Effects { reads: area::TABLES_AND_CELLS, ..writes(area::TABLES_AND_CELLS) }
        }
    });
    // Deciding on the body may read metatables, whatever the native itself does.
    let reads = if def.body.is_some() { area::TABLES_AND_CELLS } else { effects.reads };
    // Any native may burn fuel.
    let [reads, writes] = [reads, effects.writes].map(|areas| Areas(areas.0 | area::RUNTIME.0));
    let effects = Effects { reads, writes, ..effects };
    let helper = match def.in_place {
        None => helper!(def.name, effects, |vm, args| call_native(vm, args, call_plainly)),
        Some(_) => helper!(def.name, effects, |vm, args| call_native(vm, args, call_in_place)),
    };
    Helper { function: def.entry.unwrap_or(helper.function), ..helper }
}

/// The body of a [`NativeDef::entry`], given that native's [`NativeDef::in_place`].
///
/// # Safety
/// The other arguments must be those that the entry was called with.
#[inline(always)]
pub unsafe fn enter_native(
    (context, slots, count): (*mut Context, *const Slot, usize),
    in_place: impl Fn(&mut Vm, Args) -> i64,
) -> Slot {
    // SAFETY: only compiled code calls an entry, with `count` arguments.
    let (vm, call) = unsafe { (vm_of(context), std::slice::from_raw_parts(slots, count)) };
    Value::from(call_native(vm, Arguments(call), in_place)).to_slot()
}

#[inline(always)]
fn call_plainly(vm: &mut Vm, args: Args) -> i64 {
    let def = args.callee().def();
    if def.body.is_some_and(|body| (body.when)(vm, args)) {
        return NEEDS_BODY;
    }
    vm.run_for_compiled_code(|vm| (def.call)(vm, args))
}

#[inline(always)]
fn call_in_place(vm: &mut Vm, args: Args) -> i64 {
    match args.callee().def().in_place {
        Some(call) => call(vm, args),
        None => vm.leave_unfinished(Unfinished::Deferred),
    }
}

#[inline(always)]
fn call_native(vm: &mut Vm, call: Arguments, start: impl Fn(&mut Vm, Args) -> i64) -> i64 {
    // SAFETY: the slots are a native and its arguments, which are laid out like values.
    let count = start(vm, unsafe { Args::new(call.0.as_ptr().cast(), call.0.len() - 1) });
    if count < 0 {
        keep_unfinished_call(vm, call);
    }
    count
}

#[cold]
#[inline(never)]
fn keep_unfinished_call(vm: &mut Vm, call: Arguments) {
    if let Some((values, _)) = &mut vm.unfinished {
        values.extend(call.values(0));
    }
}
