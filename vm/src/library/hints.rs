//! `moonwake.hints`, by which a program tells the JIT what is constant.
//!
//! Invariant: no hint changes what a truthful program computes. The recorder gives them their
//! meaning, and here most only check their arguments.

use moonwake_heap::{Gc, Table, Tag, Value};

use super::arguments::ensure;
use super::{Part, table_of};
use crate::error::Result;
use crate::native::{Access, Args, NativeDef, Ret};
use crate::vm::{Broken, Vm};

/// The most values that make a place.
pub const MOST_GREENS: usize = 8;

/// About what an entry of a pure function's cache takes.
const BYTES_PER_NODE: usize = 256;
/// How many places of arrays a cache makes for bytes that may never come.
const MOST_PLACES: i64 = 1 << 16;

pub(super) const PART: Part = Part {
    module: "_G",
    natives: &[
        &NativeDef::new("hints.promote", Access::NoTables, |_, args| Ret::one(args.any(1)?)),
        &NativeDef::new("hints.position", Access::NoTables, |vm, args| {
            args.any(1)?;
            ensure(args.len() <= MOST_GREENS, MOST_GREENS + 1, "a position has at most 8 values")?;
            (vm.services.note_position_hint)(vm);
            Ok(Ret::None)
        }),
        &NativeDef::new("hints.pure", Access::NoTables, |_, args| {
            Err(args.type_error(1, "function"))
        })
        .with_body(|_, args| args.get(1).is_function()),
        &NativeDef::new("hints.freeze", Access::WritesTables, |vm, args| {
            args.table(1)?.freeze(&mut vm.heap);
            vm.assumptions.note(&vm.heap, Broken::NoFrozenTables);
            Ret::one(args.get(1))
        }),
        &NativeDef::helper("recall", Access::ReadsTables, |vm, args| {
            let entry = if vm.fuel.is_metered() { None } else { recall(args) };
            Ret::one(entry.unwrap_or_default())
        }),
        &NativeDef::helper("remember", Access::WritesTables, remember),
        &NativeDef::helper("may_skip", Access::NoTables, |vm, _| Ret::one(!vm.fuel.is_metered())),
        &NativeDef::helper("weight", Access::ReadsTables, |_, args| Ret::one(weight(args.get(1)))),
    ],
    code: CODE,
    finish: |_, _| Ok(()),
};

/// What `require` runs.
pub static LOADER: NativeDef = NativeDef::new("hints.loader", Access::ReadsTables, |vm, _| {
    vm.library.has_hints = true;
    Ret::one(table_of(vm, &PART, "hints")?)
});

/// The way to a call's entry in a cache, which is a tree of tables with a level for each of these
/// keys. Small integers make its nodes arrays, so few values are tabulated, and green ones fold.
///
/// A table would take 1.0 for 1 and refuse nil and NaN. So the first key tells which arguments are
/// floats and which are nil, and the others are the [`cache_key`]s.
pub fn cache_signature(mut args: impl Iterator<Item = Value>) -> Option<i64> {
    args.try_fold(0_i64, |signature, arg| {
        let sort = match arg.tag() {
            Tag::Nil => 3,
            Tag::Float => 2,
            _ => 1,
        };
        signature.checked_mul(3)?.checked_add(sort)
    })
}

pub fn cache_key(arg: Value) -> Option<Value> {
    (!arg.is_nil()).then(|| arg.as_float().map_or(arg, |float| (float.to_bits() as i64).into()))
}

/// `recall(cache, ...)`: the entry for these arguments, which never changes once it is there.
#[inline]
fn recall(args: Args) -> Option<Value> {
    let first = args.get(1).as_table()?.get_int(cache_signature(args.from(2))?);
    let descend = |node: Value, key| Some(node.as_table()?.raw_get(key));
    args.from(2).filter_map(cache_key).try_fold(first, descend)
}

/// `remember(cache, entry, ...)`: adds an entry, and gives by how much the cache has grown.
fn remember(vm: &mut Vm, args: Args) -> Result<Ret> {
    let Some(signature) = cache_signature(args.from(3)) else { return Ret::one(0) };
    let root = args.table(1)?;
    let (mut node, mut key, mut growth) = (root, Value::from(signature), 1);
    for next in args.from(3).filter_map(cache_key) {
        let known = node.raw_get(key).as_table();
        let child = known.unwrap_or_else(|| vm.heap.new_table());
        if known.is_none() {
            add_to_node(vm, root, node, key, child.into())?;
            growth += 1 + weight(key);
        }
        (node, key) = (child, next);
    }
    if node.raw_get(key).is_nil() {
        add_to_node(vm, root, node, key, args.get(2))?;
    }
    Ret::one(growth + weight(key) + weight(args.get(2)))
}

/// Bytes are kept in an array, however few of them there are, until the cache has its most holes.
fn add_to_node(
    vm: &mut Vm,
    root: Gc<Table>,
    node: Gc<Table>,
    key: Value,
    entry: Value,
) -> Result<()> {
    // No signature is a boolean.
    let counter = Value::from(true);
    let places = root.raw_get(counter).as_int().unwrap_or(0);
    match key.as_int().and_then(|int| u8::try_from(int).ok()).filter(|_| places < MOST_PLACES) {
        Some(byte) => {
            let added = node.add_to_run(&mut vm.heap, byte, entry)?;
            Ok(root.raw_set(&mut vm.heap, counter, (places + added as i64).into())?)
        }
        None => Ok(node.raw_set(&mut vm.heap, key, entry)?),
    }
}

/// What a cache keeps alive with a value, in nodes of its own.
fn weight(value: Value) -> i64 {
    let text = value.as_str().map(|text| text.len());
    let items = value.as_table().map(|table| table.len() * size_of::<Value>());
    (text.or(items).unwrap_or(0) / BYTES_PER_NODE) as i64
}

/// One cache has the calls that gave one result, which is not nil. The other has the rest: a list
/// of the results, or their count if that says it all. Full caches are replaced and not emptied,
/// since compiled code holds on to their nodes for as long as it finds the same root.
const CODE: &str = r#"
    function body_hints_pure(f)
      local singles, others, size = {}, {}, 0
      local function compute(...)
        local results = table_pack(f(...))
        local count, first = results.n, results[1]
        if count == 1 and first ~= nil then
          size = size + remember(singles, first, ...)
        else
          for n = 1, count do size = size + weight(results[n]) end
          size = size + remember(others, count > 1 and results or count, ...)
        end
        if size > 16384 then singles, others, size = {}, {}, 0 end
        return table_unpack(results, 1, count)
      end
      return function(...)
        local single = recall(singles, ...)
        if single ~= nil then return single end
        local other = recall(others, ...)
        if other == nil then
          if may_skip() then return compute(...) end
          return f(...)
        elseif other == 0 then return
        elseif other == 1 then return nil end
        return table_unpack(other, 1, other.n)
      end
    end"#;
