//! `moonwake.hints`, by which a program tells the JIT what is constant.
//!
//! Invariant: no hint changes what a truthful program computes. The recorder gives them their
//! meaning, and here most only check their arguments.

use moonwake_heap::Value;

use super::arguments::ensure;
use super::{Part, table_of};
use crate::native::{Access, NativeDef, Ret};
use crate::vm::Broken;

/// The most values that make a place.
pub const MOST_GREENS: usize = 8;

/// About what an entry of a pure function's cache takes.
const BYTES_PER_NODE: usize = 256;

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
        // A raw read of an entry that never changes once it is there.
        &NativeDef::helper("recall", Access::ReadsTables, |_, args| {
            Ret::one(args.table(1)?.raw_get(args.get(2)))
        }),
        // The recorder also keeps those of its arguments green that are constants.
        &NativeDef::helper("may_skip", Access::NoTables, |vm, _| Ret::one(!vm.fuel.is_metered())),
        // What a cache keeps alive with a value, in nodes of its own.
        &NativeDef::helper("weight", Access::ReadsTables, |_, args| {
            let text = args.get(1).as_str().map(|text| text.len());
            let items = args.get(1).as_table().map(|table| table.len() * size_of::<Value>());
            Ret::one((text.or(items).unwrap_or(0) / BYTES_PER_NODE) as i64)
        }),
        &NativeDef::helper("bits_of_float", Access::NoTables, |_, args| {
            Ret::one(Value::from(args.float(1)?.to_bits() as i64))
        }),
    ],
    code: CODE,
    finish: |_, _| Ok(()),
};

/// What `require` runs.
pub static LOADER: NativeDef = NativeDef::new("hints.loader", Access::ReadsTables, |vm, _| {
    vm.library.has_hints = true;
    Ret::one(table_of(vm, &PART, "hints")?)
});

/// The results of a pure function are the leaves of a tree, which has a level for each argument.
/// Small integers make its nodes arrays, so few values are tabulated, and green ones fold. A table
/// would take 1.0 for 1 and refuse nil and NaN, so those have keys that no program has.
const CODE: &str = r#"
    function body_hints_pure(f)
      local root, nodes, for_nil, for_floats = {}, 0, {}, {}
      local function hold(value)
        nodes = nodes + weight(value)
        if nodes > 16384 then
          for count in next, root do root[count] = nil end
          nodes = 0
        end
      end
      local function add(node, key)
        nodes = nodes + 1
        hold(key)
        local child = {}
        node[key] = child
        return child
      end
      local function descend(node, key)
        if key == nil then
          key = for_nil
        elseif type(key) == "number" and math_type(key) == "float" then
          node, key = recall(node, for_floats) or add(node, for_floats), bits_of_float(key)
        end
        return recall(node, key) or add(node, key)
      end
      local function remember(leaf, ...)
        local count = select('#', ...)
        if count == 1 then leaf[1] = ... else leaf[1] = { ... } end
        leaf[2] = count
        if count == 1 then hold(leaf[1]) else for n = 1, count do hold(leaf[1][n]) end end
        return ...
      end
      return function(...)
        if not may_skip(...) then return f(...) end
        local count, a, b, c = select('#', ...), ...
        local node = recall(root, count + 1) or add(root, count + 1)
        if count > 0 then node = descend(node, a) end
        if count > 1 then node = descend(node, b) end
        if count > 2 then node = descend(node, c) end
        if count > 3 then
          local rest = { ... }
          for n = 4, count do node = descend(node, rest[n]) end
        end
        local results = recall(node, 2)
        if results == 1 then return (recall(node, 1)) end
        if results then return table_unpack(recall(node, 1), 1, results) end
        return remember(node, f(...))
      end
    end"#;
