//! The common cases of instructions, for the fast loop.
//!
//! Invariant: one that gives `None` has changed nothing but caches, so `step` can start over.

use moonwake_heap::{Event, Gc, Heap, Naming, Str, Table, Value, Want};
use moonwake_syntax::{ArithOp, CompareOp, Number, arith};

use crate::builtin::{Base, Builtin};
use crate::exec::{Code, compare_primitives, is_textual, store};
use crate::native::Defined;
use crate::vm::Vm;

#[inline(always)]
pub fn name_of(code: &Code) -> Gc<Str> {
    // SAFETY: field accesses are only lowered with a short string, which the prototype keeps alive.
    unsafe { Gc::from_address(code.data as usize) }
}

#[inline(always)]
pub fn get_field(vm: &mut Vm, code: &Code, object: Value) -> Option<Value> {
    if let Some(table) = object.as_table()
        && let Some(location) = code.cached(table.shape())
    {
        // SAFETY: it was cached for this shape.
        let value = unsafe { table.load(location) };
        if !value.is_nil() {
            return Some(value);
        }
    }
    get_field_uncached(vm, code, object)
}

#[inline(never)]
pub fn get_field_uncached(vm: &mut Vm, code: &Code, object: Value) -> Option<Value> {
    let name = name_of(code);
    let Some(table) = object.as_table() else {
        let class = vm.metatable(object)?.index_handler().as_table()?;
        return vm.heap.look_up(class, name, true);
    };
    code.note_shape(table.shape());
    if let Some(location) = table.shape().find(name) {
        code.remember(table.shape(), location);
        // SAFETY: it comes from the table's shape.
        let value = unsafe { table.load(location) };
        if !value.is_nil() {
            return Some(value);
        }
    }
    match table.metatable().is_some() || table.shape().has_hashed_names() {
        true => vm.heap.look_up(table, name, true),
        false => Some(Value::NIL),
    }
}

#[inline(always)]
pub fn set_field(heap: &mut Heap, code: &Code, object: Value, value: Value) -> Option<()> {
    let table = object.as_table().filter(|table| !table.is_frozen())?;
    if let Some(location) = code.cached(table.shape()) {
        // SAFETY: it was cached for this shape.
        unsafe {
            if !table.load(location).is_nil() || table.lacks(Event::NewIndex) {
                table.store(heap, location, value);
                return Some(());
            }
        }
    }
    set_field_uncached(heap, code, table, value)
}

#[inline(never)]
fn set_field_uncached(heap: &mut Heap, code: &Code, table: Gc<Table>, value: Value) -> Option<()> {
    let (shape, key) = (table.shape(), name_of(code));
    code.note_shape(shape);
    if !table.lacks(Event::NewIndex) && table.get_short(key).is_nil() {
        return None;
    }
    if !value.is_nil() && table.add_recent_key(heap, key, value) {
        return Some(());
    }
    match shape.find(key).filter(|_| !shape.is_own || !shape.is_stable(Some(key))) {
        Some(location) => {
            code.remember(shape, location);
            // SAFETY: it comes from the table's shape.
            unsafe { table.store(heap, location, value) };
            Some(())
        }
        // The slow path knows its line, for whoever asks what has discarded compiled code.
        None if shape.is_own && shape.is_watched(key) => None,
        None => table.set_short(heap, key, value, Naming::Literal).ok(),
    }
}

#[inline(always)]
pub fn get_index(code: &Code, object: Value, key: Value) -> Option<Value> {
    let table = object.as_table()?;
    let item = key.as_int().and_then(|key| table.item(key.wrapping_sub(1) as usize));
    item.filter(|item| !item.is_nil()).or_else(|| get_any(code, table, key))
}

#[inline(never)]
fn get_any(code: &Code, table: Gc<Table>, key: Value) -> Option<Value> {
    code.note_variety();
    Some(table.raw_get(key)).filter(|value| !value.is_nil() || table.lacks(Event::Index))
}

#[inline(always)]
pub fn set_index(
    heap: &mut Heap,
    code: &Code,
    object: Value,
    key: Value,
    value: Value,
) -> Option<()> {
    let table = object.as_table().filter(|table| !table.is_frozen())?;
    if let Some(key) = key.as_int()
        && table.try_replace_item(heap, key.wrapping_sub(1) as usize, value)
    {
        return Some(());
    }
    set_any(heap, code, table, key, value)
}

#[inline(never)]
fn set_any(heap: &mut Heap, code: &Code, table: Gc<Table>, key: Value, value: Value) -> Option<()> {
    if !table.lacks(Event::NewIndex) && table.raw_get(key).is_nil() {
        return None;
    }
    match key.as_int() {
        // The slow path knows the loop that this is in.
        Some(key) if table.is_outgrown_by(key) => None,
        Some(key) => table.set_int(heap, key, value).ok(),
        // As for a field, the slow path knows the line.
        None if table.shape().is_own
            && key.as_str().is_some_and(|key| table.shape().is_watched(key)) =>
        {
            None
        }
        None => store(heap, table, key, value, code.naming()).ok(),
    }
}

/// The tests are ordered so that each common pair of kinds gets its own straight code.
#[inline(always)]
pub fn arithmetic(op: ArithOp, a: Value, b: Value) -> Option<Value> {
    let is_bitwise =
        matches!(op, ArithOp::And | ArithOp::Or | ArithOp::Xor | ArithOp::Shl | ArithOp::Shr);
    if let (Some(a), Some(b)) = (a.as_int(), b.as_int()) {
        arith(op, Number::Int(a), Number::Int(b)).ok().map(Value::from)
    } else if is_bitwise {
        None
    } else {
        let (a, b) = (a.number_as_float()?, b.number_as_float()?);
        arith(op, Number::Float(a), Number::Float(b)).ok().map(Value::from)
    }
}

#[inline(always)]
fn compare_by<T: PartialOrd>(op: CompareOp, a: T, b: T) -> bool {
    match op {
        CompareOp::Eq => a == b,
        CompareOp::Lt => a < b,
        CompareOp::Le => a <= b,
    }
}

#[inline(always)]
pub fn compare(op: CompareOp, a: Value, b: Value) -> Option<bool> {
    if let (Some(a), Some(b)) = (a.as_int(), b.as_int()) {
        Some(compare_by(op, a, b))
    } else if let (Some(a), Some(b)) = (a.as_float(), b.as_float()) {
        Some(compare_by(op, a, b))
    } else if op == CompareOp::Eq && a == b {
        Some(true)
    } else {
        compare_others(op, a, b)
    }
}

#[inline(never)]
fn compare_others(op: CompareOp, a: Value, b: Value) -> Option<bool> {
    let small = |value: Value| value.as_int().and_then(|int| i32::try_from(int).ok());
    let exact = |value: Value| value.as_float().or(small(value).map(f64::from));
    if let (Some(a), Some(b)) = (exact(a), exact(b)) {
        return Some(compare_by(op, a, b));
    }
    let is_plain = |value: Value| value.as_table().is_some_and(|table| table.lacks(Event::Eq));
    let differ = || (op == CompareOp::Eq && is_plain(a) && is_plain(b)).then_some(false);
    compare_primitives(op, a, b).or_else(differ)
}

#[inline(always)]
pub fn length(value: Value) -> Option<Value> {
    let len = match value.as_table() {
        Some(table) if table.lacks(Event::Len) => table.len(),
        _ => value.as_str()?.len(),
    };
    Some((len as i64).into())
}

#[inline(never)]
pub fn concat(vm: &mut Vm, parts: &[Value]) -> Option<Value> {
    parts
        .iter()
        .copied()
        .all(is_textual)
        .then(|| vm.join(parts.iter().copied()).ok())?
        .map(Value::from)
}

/// What `function(selector, ...)` gives if that is `select` and the result is one value, without a
/// copy of the others.
#[inline(never)]
pub fn select(function: Value, selector: Value, varargs: &[Value], want: Want) -> Option<Value> {
    (function.as_native()?.def().builtin == Some(Builtin::Base(Base::Select))).then_some(())?;
    let Some(n) = selector.as_int() else {
        let counts = selector.as_str()?.bytes() == b"#" && matches!(want, Want::ONE | Want::ALL);
        return counts.then(|| (varargs.len() as i64).into());
    };
    let index = usize::try_from(if n < 0 { varargs.len() as i64 + n } else { n - 1 }).ok()?;
    (want == Want::ONE).then(|| varargs.get(index).copied().into())
}
