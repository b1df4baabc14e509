//! The `table` module.
//!
//! Invariant: the Rust functions run only where no metamethod could tell. They share their checks
//! with the bodies in `table.lua`, whose helpers take a list's length in the list's place.

use moonwake_heap::{Class, Event, Gc, Naming, Str, Table, Value};

use super::Part;
use super::arguments::ensure;
use super::buffer::Buffer;
use crate::error::{Error, Result};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::text::Digits;
use crate::vm::Vm;

pub(super) const PART: Part = Part {
    module: "table",
    natives: &[
        &NativeDef::new("table.insert", Access::WritesTables, insert).with_body(|_, args| {
            let events = if args.len() == 2 { &ALL_EVENTS[1..] } else { &ALL_EVENTS };
            args.len() > 0 && may_have(args.get(1), events)
        }),
        &NativeDef::new("table.remove", Access::WritesTables, remove).with_body(|_, args| {
            let pops = args.len() == 1 && args.get(1).as_table().is_some_and(|t| t.len() > 0);
            args.len() > 0 && may_have(args.get(1), &ALL_EVENTS[usize::from(pops)..])
        }),
        &NativeDef::new("table.concat", Access::ReadsTables, concat)
            .repeatable()
            .with_body(|_, args| args.len() > 0 && may_read_through_metamethods(args, 3)),
        &NativeDef::new("table.unpack", Access::ReadsTables, unpack)
            .with_body(|_, args| may_read_through_metamethods(args, 2)),
        &NativeDef::new("table.pack", Access::NoTables, pack),
        &NativeDef::new("table.move", Access::WritesTables, move_items).with_body(|_, args| {
            let events = [Event::Index, Event::NewIndex, Event::Eq];
            may_have(args.get(1), &events) || may_have(args.get(target_argument(args)), &events)
        }),
        &NativeDef::new("table.sort", Access::WritesTables, sort).with_body(|_, args| {
            let is_natural = || args.get(2).is_nil() && natural_order(args.get(1)).is_some();
            args.len() > 0 && !is_natural()
        }),
        &NativeDef::helper("check_list", Access::ReadsTables, |vm, args| {
            let (list, n) = (args.get(1), args.int(2)? as usize);
            let fits = list.as_table().is_some() || has_fields(vm, list, args.from(3));
            if fits { Ok(Ret::None) } else { Err(Error::argument_type(n, "table", Some(list))) }
        }),
        &NativeDef::helper("check_length", Access::NoTables, |_, args| {
            let length = args.get(1).coerce_to_int();
            Ret::one(length.ok_or_else(|| Error::library("object length is not an integer"))?)
        }),
        &NativeDef::helper("check_piece", Access::NoTables, |vm, args| {
            let (piece, index) = (args.get(1), args.int(2)?);
            Ret::one(vm.coerce_to_string(piece).ok_or_else(|| bad_piece(piece, index))?)
        }),
        &NativeDef::helper("insertion", Access::NoTables, |vm, args| {
            vm.return_all([insertion(vm, args, args.int(1)?)?.into(), args.get(args.len())])
        }),
        &NativeDef::helper("removal", Access::NoTables, |vm, args| {
            Ret::one(removal(vm, args, args.int(1)?)?)
        }),
        &NativeDef::helper("concatenation", Access::NoTables, |vm, args| {
            let separator = args.optional_string(vm, 2)?;
            let (first, last) = concatenation(vm, args, args.int(1)?)?;
            vm.return_all([separator.into(), first.into(), last.into()])
        }),
        &NativeDef::helper("unpacking", Access::NoTables, |vm, args| {
            let (first, count) = unpacking(vm, args, 0)?;
            vm.return_all([first.into(), count.into()])
        }),
        &NativeDef::helper("join_pieces", Access::ReadsTables, |vm, args| {
            let pieces = args.table(1)?;
            let separator = args.optional_string(vm, 2)?;
            join(vm, pieces, separator, (1, pieces.len() as i64))
        })
        .repeatable(),
        &NativeDef::helper("spread", Access::ReadsTables, |vm, args| {
            let items = args.table(1)?;
            vm.return_all((1..=args.int(2)?).map(|n| items.get_int(n)))
        }),
        &NativeDef::helper("movement", Access::ReadsTables, |vm, args| {
            let Movement { source, from, count, to, target, overlaps } = movement(vm, args)?;
            vm.return_all([source, from.into(), count.into(), to.into(), target, overlaps.into()])
        }),
        &NativeDef::helper("sorting", Access::NoTables, sorting),
    ],
    code: include_str!("table.lua"),
    finish: |vm, _| {
        vm.library.roots.n = vm.word("n");
        Ok(())
    },
};

/// Appending and popping read no absent item, so the first of these does not concern them.
const ALL_EVENTS: [Event; 3] = [Event::Index, Event::NewIndex, Event::Len];

#[inline]
fn may_have(list: Value, events: &[Event]) -> bool {
    list.as_table().is_none_or(|table| !events.iter().all(|&event| table.lacks(event)))
}

/// Whether reading the range that arguments `n` and `n + 1` give may involve a metamethod.
#[inline]
fn may_read_through_metamethods(args: Args, n: usize) -> bool {
    let Some(table) = args.get(1).as_table().filter(|table| table.lacks(Event::Len)) else {
        return true;
    };
    let is_whole = || args.get(n).is_nil() && args.get(n + 1).is_nil();
    let has_holes = || (1..=table.len() as i64).any(|key| table.get_int(key).is_nil());
    !table.lacks(Event::Index) && (!is_whole() || has_holes())
}

fn has_fields(vm: &Vm, list: Value, mut names: impl Iterator<Item = Value>) -> bool {
    vm.metatable(list).is_some_and(|metatable| names.all(|name| !metatable.raw_get(name).is_nil()))
}

/// Where `table.insert` puts its value in a list of length `last`.
#[inline]
fn insertion(vm: &Vm, args: Args, last: i64) -> Result<i64> {
    let end = last.wrapping_add(1);
    match args.len() {
        2 => Ok(end),
        3 => {
            let position = args.int(2)?;
            let is_inside = (position.wrapping_sub(1) as u64) < end as u64;
            ensure(is_inside, 2, "position out of bounds")?;
            vm.spend(end.abs_diff(position)).and(Ok(position))
        }
        _ => Err(Error::library("wrong number of arguments to 'insert'")),
    }
}

fn insert(vm: &mut Vm, args: Args) -> Result<Ret> {
    let table = args.writable_table(1)?;
    let last = table.len() as i64;
    let position = insertion(vm, args, last)?;
    if position <= last {
        table.set_int(&mut vm.heap, last + 1, table.get_int(last))?;
        copy_items(vm, (table, position), (table, position + 1), last - position)?;
    }
    table.set_int(&mut vm.heap, position, args.get(args.len()))?;
    Ok(Ret::None)
}

/// Which item `table.remove` takes from a list of length `last`.
#[inline]
fn removal(vm: &Vm, args: Args, last: i64) -> Result<i64> {
    let position = args.int_or(2, last)?;
    let is_inside = position == last || position.wrapping_sub(1) as u64 <= last as u64;
    ensure(is_inside, 2, "position out of bounds")?;
    vm.spend(last.abs_diff(position)).and(Ok(position))
}

fn remove(vm: &mut Vm, args: Args) -> Result<Ret> {
    let table = args.writable_table(1)?;
    let last = table.len() as i64;
    let position = removal(vm, args, last)?;
    let removed = table.get_int(position);
    if position < last {
        copy_items(vm, (table, position + 1), (table, position), last - position)?;
    }
    table.set_int(&mut vm.heap, position.max(last), Value::NIL)?;
    Ret::one(removed)
}

/// Copies `count` items between ranges that may overlap, and whose keys do not wrap around.
fn copy_items(
    vm: &mut Vm,
    (source, from): (Gc<Table>, i64),
    (target, to): (Gc<Table>, i64),
    count: i64,
) -> Result<()> {
    const ITEMS_PER_CHECK: i64 = 4096;
    let place = |first| source.run().place_of_range(first, count as usize);
    if source == target
        && let (Some(from), Some(to)) = (place(from), place(to))
    {
        vm.heap.barrier(source.run().items());
        source.run().items().copy_within(from, to, count as usize);
        source.trim();
        return Ok(());
    }
    if to == 1 && target.run().items().capacity() == 0 && count < ITEMS_PER_CHECK {
        vm.return_all((0..count).map(|n| source.get_int(from + n)))?;
        return Ok(target.set_list(&mut vm.heap, 0, &vm.returns)?);
    }
    let copy = |n| {
        target.set_int(&mut vm.heap, to + n, source.get_int(from + n))?;
        if (n + 1) % ITEMS_PER_CHECK == 0 { vm.check_interruption() } else { Ok(()) }
    };
    if source == target && to > from && to.abs_diff(from) < count as u64 {
        (0..count).rev().try_for_each(copy)
    } else {
        (0..count).try_for_each(copy)
    }
}

struct Movement {
    source: Value,
    from: i64,
    count: i64,
    to: i64,
    target: Value,
    /// Copying forwards within one table would overwrite items before they are read.
    overlaps: bool,
}

fn target_argument(args: Args) -> usize {
    if args.get(5).is_nil() { 1 } else { 5 }
}

fn movement(vm: &Vm, args: Args) -> Result<Movement> {
    let (from, last, to) = (args.int(2)?, args.int(3)?, args.int(4)?);
    let list = |n, event| match args.get(n) {
        list if list.as_table().is_some() || !vm.metamethod(list, event).is_nil() => Ok(list),
        _ => Err(args.type_error(n, "table")),
    };
    let (source, target) = (list(1, Event::Index)?, list(target_argument(args), Event::NewIndex)?);
    let count = i64::try_from((i128::from(last) - i128::from(from) + 1).max(0));
    let count = count.map_err(|_| Error::argument(3, "too many elements to move"))?;
    ensure(count == 0 || to.checked_add(count - 1).is_some(), 4, "destination wrap around")?;
    vm.spend(count as u64)?;
    Ok(Movement { source, from, count, to, target, overlaps: from < to && to <= last })
}

fn move_items(vm: &mut Vm, args: Args) -> Result<Ret> {
    let Movement { from, count, to, target, .. } = movement(vm, args)?;
    copy_items(
        vm,
        (args.table(1)?, from),
        (args.writable_table(target_argument(args))?, to),
        count,
    )?;
    Ret::one(target)
}

fn bad_piece(piece: Value, index: i64) -> Error {
    let kind = piece.type_name();
    Error::library(format!("invalid value ({kind}) at index {index} in table for 'concat'"))
}

/// The first and the last key that `table.concat` reads.
fn concatenation(vm: &Vm, args: Args, len: i64) -> Result<(i64, i64)> {
    let (first, last) = (args.int_or(3, 1)?, args.int_or(4, len)?);
    vm.spend(last.max(first).abs_diff(first)).and(Ok((first, last)))
}

fn concat(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (table, separator) = (args.table(1)?, args.optional_string(vm, 2)?);
    let range = concatenation(vm, args, table.len() as i64)?;
    join(vm, table, separator, range)
}

fn join(
    vm: &mut Vm,
    table: Gc<Table>,
    separator: Option<Gc<Str>>,
    (first, last): (i64, i64),
) -> Result<Ret> {
    let separator = separator.filter(|separator| separator.len() > 0);
    let (mut text, mut digits) = (Buffer::take(vm), Digits::default());
    for index in first..=last {
        let piece = table.get_int(index);
        match piece.as_str() {
            Some(string) => text.add_string(string)?,
            None => text.add(digits.spell(piece).ok_or_else(|| bad_piece(piece, index))?)?,
        }
        if let Some(separator) = separator.filter(|_| index < last) {
            text.add_string(separator)?;
        }
    }
    Ret::one(text.finish(vm)?)
}

/// The first key that `table.unpack` reads, and how many.
#[inline]
fn unpacking(vm: &Vm, args: Args, len: i64) -> Result<(i64, i64)> {
    let (first, last) = (args.int_or(2, 1)?, args.int_or(3, len)?);
    if first > last {
        Ok((first, 0))
    } else if last.abs_diff(first) < Vm::MOST_VALUES as u64 - 1 {
        vm.spend(last.abs_diff(first)).and(Ok((first, last - first + 1)))
    } else {
        Err(Error::library("too many results to unpack"))
    }
}

fn unpack(vm: &mut Vm, args: Args) -> Result<Ret> {
    let table = args.table(1)?;
    let (first, count) = unpacking(vm, args, table.len() as i64)?;
    vm.return_all((0..count).map(|n| table.get_int(first + n)))
}

fn pack(vm: &mut Vm, args: Args) -> Result<Ret> {
    let site = vm.heap.new_site(std::iter::empty(), 1, false);
    let table = vm.heap.new_table_at(site);
    vm.return_all(args.from(1))?;
    table.set_list(&mut vm.heap, 0, &vm.returns)?;
    let n = vm.library.roots.n.as_str().expect("set when the library was installed");
    table.set_short(&mut vm.heap, n, (args.len() as i64).into(), Naming::Literal)?;
    Ret::one(table)
}

/// Checks a list's length and its order function, and says how often a range may be split.
fn sorting(vm: &mut Vm, args: Args) -> Result<Ret> {
    let len = args.int(1)?;
    ensure(len < i32::MAX.into(), 1, "array too big")?;
    if len > 1 && !args.get(2).is_nil() {
        args.function(2)?;
    }
    spend_on_sorting(vm, len)?;
    Ret::one(2 * i64::from(len.max(1).ilog2()) + 8)
}

fn spend_on_sorting(vm: &Vm, len: i64) -> Result<()> {
    let len = len.max(1) as u64;
    vm.spend(len * u64::from(len.ilog2()))
}

/// The kinds of list that sort without a call.
enum Order {
    Ints,
    Floats,
    Strings,
}

fn natural_order(list: Value) -> Option<Order> {
    let table = list.as_table().filter(|table| table.lacks(Event::Len))?;
    let (run, len) = (table.run(), table.len());
    run.place_of_range(1, len)?;
    let mut items = (1..=len as i64).filter_map(|key| run.get(key));
    // Zeros of either sign are equal yet distinct, so their order is the algorithm's to decide.
    let is_orderly = |x: f64| !x.is_nan() && x.to_bits() != (-0.0_f64).to_bits();
    if run.items().class() == Class::Ints || items.clone().all(|item| item.as_int().is_some()) {
        Some(Order::Ints)
    } else if items.clone().all(|item| item.as_float().is_some_and(is_orderly)) {
        Some(Order::Floats)
    } else {
        items.all(|item| item.as_str().is_some()).then_some(Order::Strings)
    }
}

fn sort(vm: &mut Vm, args: Args) -> Result<Ret> {
    let table = args.writable_table(1)?;
    let as_int = |bits: u64| bits as i64;
    let by_float = |a: u64, b: u64| f64::from_bits(a).total_cmp(&f64::from_bits(b));
    let by_bytes = |a: Value, b: Value| {
        a.as_str().zip(b.as_str()).map_or(std::cmp::Ordering::Equal, |(a, b)| a.order(b))
    };
    let (run, len) = (table.run(), table.len());
    let (array, places) = (run.items(), run.place(1)..run.place(1).wrapping_add(len));
    spend_on_sorting(vm, len as i64)?;
    vm.heap.barrier(array);
    match natural_order(table.into()) {
        Some(Order::Ints) => array.sort_by_payload(places, |a, b| as_int(a).cmp(&as_int(b))),
        Some(Order::Floats) => array.sort_by_payload(places, by_float),
        Some(Order::Strings) => array.sort_values(places, by_bytes),
        None => return Err(Error::library("a hook changed the table that is being sorted")),
    }
    Ok(Ret::None)
}
