//! `next`, `pairs` and `ipairs`. A generic `for` runs their iterators without a call.

use moonwake_heap::{Catch, Event, Value};

use super::{Part, private};
use crate::error::{Error, Result};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::vm::Vm;

pub static NEXT: NativeDef = NativeDef::new("next", Access::ReadsTables, next);
pub static IPAIRS_STEP: NativeDef =
    NativeDef::new("for.iterator", Access::ReadsTables, ipairs_step).with_body(|_, args| {
        args.len() >= 2 && args.get(1).as_table().is_none_or(|t| !t.lacks(Event::Index))
    });

static PAIRS: NativeDef = NativeDef::new("pairs", Access::ReadsTables, pairs)
    .with_yielding_body(|vm, args| !vm.metamethod(args.get(1), Event::Pairs).is_nil(), Catch::No);

pub(super) const PART: Part = Part {
    module: "_G",
    natives: &[
        &NEXT,
        &IPAIRS_STEP,
        &PAIRS,
        &NativeDef::new("ipairs", Access::NoTables, ipairs),
        &NativeDef::helper("metafield", Access::ReadsTables, |vm, args| {
            Ret::one(vm.metatable(args.get(1)).map(|metatable| metatable.raw_get(args.get(2))))
        }),
        &NativeDef::helper("check_integer", Access::NoTables, |_, args| {
            let n = args.int(2)? as usize;
            let error = || Error::argument_type(n, "number", Some(args.get(1)));
            Ret::one(args.get(1).coerce_to_int().ok_or_else(error)?)
        }),
    ],
    code: r#"
        function body_pairs(value)
          local custom = metafield(value, "__pairs")
          if custom == nil then return next, value, nil end
          local iterator, state, control = custom(value)
          return iterator, state, control
        end

        function body_for_iterator(list, index)
          index = check_integer(index, 2) + 1
          local item = list[index]
          if item == nil then return nil end
          return index, item
        end"#,
    finish: |vm, _| {
        vm.library.roots.next = private(vm, "next");
        vm.library.roots.ipairs_step = private(vm, "for_iterator");
        Ok(())
    },
};

fn next(vm: &mut Vm, args: Args) -> Result<Ret> {
    let table = args.table(1)?;
    let cursor = table.cursor_after(args.get(2));
    match table.next_from(cursor.ok_or_else(|| Error::runtime("invalid key to 'next'"))?) {
        Some((key, value, _)) => vm.return_all([key, value]),
        None => Ret::one(Value::NIL),
    }
}

fn pairs(vm: &mut Vm, args: Args) -> Result<Ret> {
    vm.return_all([vm.library.roots.next, args.any(1)?, Value::NIL])
}

fn ipairs(vm: &mut Vm, args: Args) -> Result<Ret> {
    vm.return_all([vm.library.roots.ipairs_step, args.any(1)?, 0.into()])
}

fn ipairs_step(vm: &mut Vm, args: Args) -> Result<Ret> {
    let index = args.int(2)?.wrapping_add(1);
    let item = args.table(1)?.get_int(index);
    if item.is_nil() { Ret::one(item) } else { vm.return_all([index.into(), item]) }
}
