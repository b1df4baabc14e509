//! Records the functions of `moonwake.hints`, which make values green and fold what depends on them.
//!
//! Invariant: a value only becomes a constant under a guard, or by being read from a place that
//! never changes.

use moonwake_heap::{Gc, Native, Tag, Value, flag};
use moonwake_syntax::{Instr, Reg, Src};
use moonwake_tracer::{Location, Tracer};

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use super::greens::is_frozen;
use super::lookups::{MEGAMORPHIC, name_of};
use crate::builtin::{Builtin, Hint, Text};
use crate::jit::evaluate::{apply, search};
use crate::jit::places::usefulness;
use crate::library::{MOST_GREENS, cache_key, cache_signature};
use crate::native::Defined;
use crate::vm::Vm;

/// A look into a cache that has so many versions is left to the native.
const MOST_RECALLS: u8 = 10;

impl Recorder<'_, '_> {
    pub(super) fn hint(
        &mut self,
        hint: Hint,
        args: &mut [Traced],
    ) -> Recorded<Option<Vec<Symbol>>> {
        let at = Location { function: self.frame().proto, pc: self.frame().pc };
        Ok(Some(match (hint, args) {
            (Hint::MaySkip, _) => vec![self.constant(!self.vm.fuel.is_metered()).symbol],
            (Hint::Promote, [value, ..]) => {
                if value.is_constant() || !self.is_megamorphic() {
                    let green = self.make_green(value);
                    self.trace.promote(green);
                } else if !self.is_left_to_callers(value) {
                    Tracer::note_wasted_hint(self.vm, "promote", at);
                }
                vec![value.symbol]
            }
            (Hint::Position, greens) if (1..=MOST_GREENS).contains(&greens.len()) => {
                if let Some(assumption) = usefulness(&at.function, at.pc) {
                    self.trace.assume(assumption);
                    for source in self.copied_variables(greens.len()) {
                        self.make_green(&mut self.register(source)?);
                    }
                    let greens: Vec<_> = greens.iter_mut().map(|g| self.make_green(g)).collect();
                    self.trace.position(&greens, self.shadow.frames.len());
                }
                Vec::new()
            }
            (Hint::Recall, _) if self.vm.fuel.is_metered() => vec![Symbol::NIL],
            (Hint::Recall, [cache, args @ ..]) => {
                return Ok(self.recall(*cache, args)?.map(|entry| vec![entry]));
            }
            _ => return Ok(None),
        }))
    }

    /// The entry for these arguments in a pure function's cache, unless the native must find it.
    fn recall(&mut self, mut node: Traced, args: &mut [Traced]) -> Recorded<Option<Symbol>> {
        if self.version() >= MOST_RECALLS {
            return Ok(None);
        }
        args.iter_mut().for_each(|arg| _ = self.tag(arg));
        let signature = cache_signature(args.iter().map(|arg| arg.value));
        // No operation gives the bits of a float.
        let is_key = |arg: &Traced| arg.tag() != Tag::Float || arg.is_constant();
        let Some(signature) = signature.filter(|_| args.iter().all(is_key)) else {
            return Ok(None);
        };
        if !self.is_megamorphic() {
            self.promote(&mut node);
        }
        let mut keys = vec![self.constant(signature)];
        for arg in args.iter() {
            let key = |key| if arg.tag() == Tag::Float { self.constant(key) } else { *arg };
            keys.extend(cache_key(arg.value).map(key));
        }
        for mut key in keys {
            self.tag(&mut node);
            let Some(table) = node.value.as_table() else { return Ok(Some(Symbol::NIL)) };
            let is_green = node.is_constant() && key.is_constant();
            let known = Some(table.raw_get(key.value)).filter(|entry| is_green && !entry.is_nil());
            node = match known {
                Some(entry) => self.constant(entry),
                None => self.raw_get(&mut node, &mut key)?,
            };
            // Once the entry is there, this guard's bridge has it as a constant.
            if is_green {
                self.tag(&mut node);
            }
        }
        if let Some(entry) = node.symbol.boxed.as_const().filter(|_| !node.value.is_nil()) {
            self.trace.promote(entry);
        }
        Ok(Some(node.symbol))
    }

    /// The variables that the instructions before this call have copied into its arguments. A unit
    /// that starts at the call has not seen that.
    fn copied_variables(&self, count: usize) -> Vec<Reg> {
        let (proto, pc) = (self.frame().proto, self.frame().pc);
        let Instr::Call { func, .. } = proto.instr(pc) else { return Vec::new() };
        let source = |pc| match proto.instr(pc) {
            Instr::Move { dst, src: Src::Reg(src) } if dst > func && src < func => Some(src),
            _ => None,
        };
        let is_live = |&reg: &Reg| self.register(reg).is_ok();
        (0..pc).rev().take(count).filter_map(source).filter(is_live).collect()
    }

    /// Specializes for a value, in every slot of the frame that holds it.
    pub(super) fn make_green(&mut self, traced: &mut Traced) -> moonwake_ir::Const {
        let copies = self.shadow.slots_holding(traced.symbol.boxed);
        self.promote(traced);
        copies.into_iter().for_each(|slot| self.shadow.set(slot, traced.symbol));
        traced.symbol.boxed.as_const().expect("it has been promoted")
    }

    /// Specializes for whether a table may be frozen, and tells. Stores are left to helpers then.
    pub(super) fn may_be_frozen(&mut self, traced: &mut Traced) -> Recorded<bool> {
        if !self.vm.assumptions.has_frozen_tables() {
            return Ok(false);
        }
        let (reference, table) = self.table(traced)?;
        Ok(self.has_flags(reference, table, flag::MAY_BE_FROZEN))
    }

    /// What a frozen table holds, if that and the key are constants.
    pub(super) fn frozen_entry(&mut self, traced: &mut Traced, key: &Traced) -> Option<Traced> {
        let table = traced.value.as_table().filter(|table| table.is_frozen())?;
        // It has a shape of its own, so a read by name would be specialized for it anyway.
        if name_of(key).is_some() && self.version() < MEGAMORPHIC {
            self.promote(traced);
        }
        let value =
            (traced.is_constant() && key.is_constant()).then(|| table.raw_get(key.value))?;
        // A frozen tree is there to be walked.
        if is_frozen(value) {
            traced.symbol.boxed.as_const().inspect(|&tree| self.trace.promote(tree));
        }
        Some(Traced::new(self.constant_from(value, &[*traced, *key]), value))
    }

    /// The results of a native that reads a small part of a green string, if all is constant.
    pub(super) fn fetch(&mut self, native: Gc<Native>, args: &[Traced]) -> Option<Vec<Symbol>> {
        let is_green_text =
            |arg: &Traced| arg.tag() == Tag::Str && self.trace.is_green(arg.symbol.boxed);
        (args.iter().any(is_green_text) && args.iter().all(Traced::is_constant)).then_some(())?;
        let def = Some(native.def()).filter(|def| !def.is_foreign)?;
        let values: Vec<_> = args.iter().map(|arg| arg.value).collect();
        // So little work burns no fuel, and is not interrupted.
        let is_brief = |first: Value, last: Value| match (first.as_int(), last.as_int()) {
            (Some(first @ 1..), Some(last @ 0..)) => last - first < Vm::STEPS_PER_UNIT as i64 - 1,
            _ => first == last,
        };
        let is_of_numbers = |format: Value| {
            let format = format.as_str().filter(|format| format.len() <= 16);
            format.is_some_and(|format| !format.bytes().iter().any(|code| b"csz".contains(code)))
        };
        let is_free = !self.vm.fuel.is_metered();
        let results = match (def.builtin, &values[..]) {
            (Some(Builtin::Text(Text::Byte)), [_] | [_, _]) => apply(self.vm, native, &values),
            (Some(Builtin::Text(Text::Byte | Text::Sub)), &[_, first, last])
                if is_brief(first, last) =>
            {
                apply(self.vm, native, &values)
            }
            (Some(Builtin::Text(function @ (Text::Find | Text::Match))), _) if is_free => {
                search(self.vm, function, &values)
            }
            (None, &[format, ..])
                if is_free && def.name == "string.unpack" && is_of_numbers(format) =>
            {
                apply(self.vm, native, &values)
            }
            _ => None,
        };
        Some(results?.into_iter().map(|value| self.constant_from(value, args)).collect())
    }

    /// A constant that was found under constants. It is promoted if one of them is.
    pub(super) fn constant_from(&mut self, value: Value, sources: &[Traced]) -> Symbol {
        let symbol = self.constant(value).symbol;
        if sources.iter().any(|source| self.trace.is_promoted(source.symbol.boxed)) {
            symbol.boxed.as_const().inspect(|&constant| self.trace.promote(constant));
        }
        symbol
    }

    /// The same for what a closure has captured, if that is one of many: a node in a tree of them.
    pub(super) fn captured_constant(&mut self, value: Value, closure: &Traced) -> Symbol {
        let is_node = self.frame().proto.closures_made.get() > 1;
        self.constant_from(value, if is_node { std::slice::from_ref(closure) } else { &[] })
    }
}
