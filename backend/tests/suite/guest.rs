//! A guest whose real memory mirrors a world of the evaluator.
//!
//! Before a function runs, and after the code ends, real memory is read into the world's heap.
//! After a function has run in the world, its heap is written back. So native code and the
//! evaluator meet the very same functions.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use moonwake_backend::{Bump, Context, Runtime};
use moonwake_ir::eval::World;
use moonwake_ir::{
    Areas, BARRIER_OFFSET, Const, Descr, Descrs, Effects, FieldId, FunctionId, HEADER_SIZE, Kind,
    LENGTH_OFFSET, Layout, Place, Slot, Storage, TypeId,
};

pub const RUNTIME: Runtime = Runtime { allocate, remember };

/// Callers read no result past this index.
const RESULTS: usize = 4;

/// What one call in a graph means. Its index is that call's first argument.
pub struct Site {
    /// A function, or else the entry of a `call_unit`.
    pub callee: Result<FunctionId, Const>,
    pub args: Vec<Kind>,
    pub result: Kind,
    /// Those of its further results that are read as something other than a dynamic value.
    pub reads: Vec<(usize, Kind)>,
}

#[repr(C)]
pub struct Guest<'a> {
    pub context: Context,
    pub world: World,
    /// The sizes that the slow path of allocation was asked for.
    pub slow_allocations: Vec<usize>,
    pub remembered: usize,
    descrs: &'a Descrs,
    sites: &'a [Site],
    /// The start and the length of each piece of real memory.
    pieces: BTreeMap<u64, usize>,
    owned: Vec<Vec<u64>>,
    /// From addresses in the world to real ones, and back.
    real: BTreeMap<u64, u64>,
    model: BTreeMap<u64, u64>,
    pub faults: Vec<String>,
}

pub fn size_of_object(descrs: &Descrs, id: TypeId, length: usize) -> usize {
    match descrs[id].layout {
        Layout::Class { size, .. } | Layout::Struct { size } => size as usize,
        Layout::Array(items) => items.offset as usize + length * items.storage.size() as usize,
    }
}

impl<'a> Guest<'a> {
    /// `fixed` has real memory for the objects that the code names by constants.
    pub fn new(
        descrs: &'a Descrs,
        sites: &'a [Site],
        world: &World,
        fixed: &mut BTreeMap<u64, Vec<u64>>,
    ) -> Self {
        let mut guest = Guest {
            context: Context::new(),
            world: world.clone(),
            slow_allocations: Vec::new(),
            remembered: 0,
            descrs,
            sites,
            pieces: BTreeMap::new(),
            owned: Vec::new(),
            real: BTreeMap::new(),
            model: BTreeMap::new(),
            faults: Vec::new(),
        };
        for (&address, words) in fixed {
            let real = words.as_mut_ptr() as u64;
            guest.pieces.insert(real, words.len() * 8);
            guest.pair(address, real);
        }
        guest.write_heap();
        for real in guest.real.values().copied().collect::<Vec<_>>() {
            guest.bytes(real + u64::from(BARRIER_OFFSET), 1)[0] = 1;
        }
        guest
    }

    fn pair(&mut self, model: u64, real: u64) {
        self.real.insert(model, real);
        self.model.insert(real, model);
    }

    fn obtain(&mut self, bytes: usize) -> u64 {
        self.owned.push(vec![0; bytes.div_ceil(8)]);
        let start = self.owned.last_mut().unwrap().as_mut_ptr() as u64;
        self.pieces.insert(start, bytes);
        start
    }

    fn bytes(&mut self, address: u64, length: usize) -> &mut [u8] {
        let piece = self.pieces.range(..=address).next_back();
        let is_ours =
            piece.is_some_and(|(start, size)| (address - start) as usize + length <= *size);
        assert!(is_ours, "{address:#x} is not in the guest's memory");
        // SAFETY: the range lies in a piece that lives as long as the guest, and no code is running.
        unsafe { std::slice::from_raw_parts_mut(address as *mut u8, length) }
    }

    fn is_reference(&self, kind: Kind, slot: Slot) -> bool {
        let payload = || self.descrs.tags[usize::from(slot.tag)].payload;
        slot.bits != 0 && (kind == Kind::Ref || kind == Kind::Dyn && payload() == Some(Kind::Ref))
    }

    /// The real form of a value. Only a dynamic one has a tag, so the others get a misleading one.
    pub fn lower(&self, value: Const) -> Slot {
        let Slot { tag, bits } = value.to_slot();
        let is_reference = self.is_reference(value.kind(), value.to_slot());
        let tag = if value.kind() == Kind::Dyn { tag } else { 0xEE };
        Slot { tag, bits: if is_reference { self.real[&bits] } else { bits } }
    }

    /// The world's form of a value. A new object is added, to be filled by `read_heap`.
    pub fn lift(&mut self, kind: Kind, mut slot: Slot) -> Const {
        if self.is_reference(kind, slot) {
            if !self.model.contains_key(&slot.bits) {
                let header: [u8; 8] = self.bytes(slot.bits, 8).try_into().unwrap();
                let class = u16::from_ne_bytes([header[0], header[1]]);
                let length = u32::from_ne_bytes(header[4..].try_into().unwrap());
                let id = self.descrs.types.iter().position(|descr| descr.class == class);
                let id = TypeId(id.expect("an object has an unknown class") as u32);
                let model = self.world.heap.allocate(self.descrs, id, length as usize);
                self.pair(model, slot.bits);
            }
            slot.bits = self.model[&slot.bits];
        }
        Const::from_slot(kind, slot)
    }

    /// Each field or item of an object, with its real address.
    fn places(&self, model: u64) -> Vec<(Result<FieldId, usize>, Place, u64)> {
        let (object, real) = (&self.world.heap.objects[&model], self.real[&model]);
        if let Some(items) = self.descrs.place(Descr::Type(object.type_id)) {
            let at = |index| real + u64::from(items.offset + index as u32 * items.storage.size());
            return (0..object.items.len()).map(|index| (Err(index), items, at(index))).collect();
        }
        let fields = (0..).map(FieldId).zip(&self.descrs.fields);
        let own = fields.filter(|(_, field)| self.descrs.is_subclass(object.type_id, field.owner));
        own.map(|(id, field)| (Ok(id), field.place, real + u64::from(field.place.offset))).collect()
    }

    pub fn read_heap(&mut self) {
        let mut next = 0;
        while let Some((&model, &real)) = self.real.range(next..).next() {
            next = model + 1;
            let is_watched = self.bytes(real + u64::from(BARRIER_OFFSET), 1)[0] != 0;
            for (key, place, address) in self.places(model) {
                let bytes = self.bytes(address, place.storage.size() as usize);
                let bits = match place.storage {
                    Storage::U8 => bytes[0].into(),
                    Storage::U32 => u32::from_ne_bytes(bytes.try_into().unwrap()).into(),
                    _ => u64::from_ne_bytes(*bytes.last_chunk().unwrap()),
                };
                let (kind, slot) = (place.storage.kind(), Slot { tag: bytes[0], bits });
                let value = self.lift(kind, slot);
                let object = self.world.heap.objects.get_mut(&model).unwrap();
                let old = match key {
                    Ok(field) => object.fields.insert(field, value),
                    Err(index) => Some(std::mem::replace(&mut object.items[index], value)),
                };
                if is_watched && old != Some(value) && self.is_reference(kind, slot) {
                    self.faults.push(format!("a store to {key:?} of {model:#x} had no barrier"));
                }
            }
        }
    }

    fn write_heap(&mut self) {
        let objects = self.world.heap.objects.clone();
        for (&model, object) in &objects {
            if !self.real.contains_key(&model) {
                let real =
                    self.obtain(size_of_object(self.descrs, object.type_id, object.items.len()));
                self.pair(model, real);
            }
            let class = self.descrs[object.type_id].class.to_ne_bytes();
            let header = self.bytes(self.real[&model], HEADER_SIZE as usize);
            header[..2].copy_from_slice(&class);
            header[LENGTH_OFFSET as usize..]
                .copy_from_slice(&(object.items.len() as u32).to_ne_bytes());
        }
        for (&model, object) in &objects {
            for (key, place, address) in self.places(model) {
                let Slot { tag, bits } = self.lower(match key {
                    Ok(field) => {
                        *object.fields.get(&field).unwrap_or(&Const::zero(place.storage.kind()))
                    }
                    Err(index) => object.items[index],
                });
                let bytes = self.bytes(address, place.storage.size() as usize);
                match place.storage {
                    Storage::U8 => bytes[0] = bits as u8,
                    Storage::U32 => bytes.copy_from_slice(&(bits as u32).to_ne_bytes()),
                    _ => {
                        // The bytes after a tag mean nothing.
                        bytes.fill(0xA5);
                        bytes[0] = tag;
                        *bytes.last_chunk_mut().unwrap() = bits.to_ne_bytes();
                    }
                }
            }
        }
        self.write_flags();
    }

    fn write_flags(&mut self) {
        self.context.exception = self.world.exception;
        self.context.interrupt.store(self.world.is_interrupted().into(), Ordering::Relaxed);
    }

    fn call(&mut self, site: &Site, args: &[Slot]) -> Slot {
        let args: Vec<_> =
            site.args.iter().zip(args).map(|(&k, &slot)| self.lift(k, slot)).collect();
        // Mirroring the heap is most of the fuzzer's work, and such a call cannot tell.
        let is_blind = site.callee.is_ok_and(|function| {
            let Effects { reads, writes, .. } = self.descrs[function].effects;
            let is_number = |kind: &Kind| matches!(kind, Kind::Int | Kind::Float);
            (reads, writes) == (Areas::NONE, Areas::NONE) && site.args.iter().all(is_number)
        });
        if !is_blind {
            self.read_heap();
        }
        let result = match site.callee {
            Ok(function) => self.world.call(self.descrs, function, &args, site.result),
            Err(entry) => Ok(Const::Int(self.world.call_unit(self.descrs, entry, &args))),
        };
        let result = result.expect("native code made an undefined call");
        if is_blind {
            self.write_flags()
        } else {
            self.write_heap()
        }
        if let (Const::Int(count), false) = (result, self.descrs.tags.is_empty()) {
            for index in 0..RESULTS {
                let kind =
                    site.reads.iter().find(|read| read.0 == index).map_or(Kind::Dyn, |it| it.1);
                let value = self.lower(self.world.call_result(self.descrs, index, kind));
                self.context.results[index] = if count > 0 { value } else { Slot::default() };
            }
        }
        self.lower(result)
    }
}

/// # Safety
///
/// `context` is the start of a guest that nobody else has borrowed.
unsafe fn guest<'a>(context: *mut Context) -> &'a mut Guest<'a> {
    // SAFETY: the caller says so.
    unsafe { &mut *context.cast() }
}

/// Refills with room for two more objects, so that both paths of allocation are taken often.
unsafe extern "C" fn allocate(context: *mut Context, bytes: usize) -> *mut u8 {
    // SAFETY: compiled code passes on the context that it was run with.
    let guest = unsafe { guest(context) };
    assert!(bytes >= 16 && bytes.is_multiple_of(8), "{bytes} bytes are not rounded");
    guest.slow_allocations.push(bytes);
    let start = guest.obtain(3 * bytes) as usize;
    if let Some(bump) = guest.context.bump.get_mut(bytes / 8) {
        *bump = Bump { cursor: start + bytes, limit: start + 3 * bytes };
    }
    start as *mut u8
}

unsafe extern "C" fn remember(context: *mut Context, object: *mut u8) {
    // SAFETY: compiled code passes on the context that it was run with.
    let guest = unsafe { guest(context) };
    guest.remembered += 1;
    let flag = &mut guest.bytes(object as u64 + u64::from(BARRIER_OFFSET), 1)[0];
    assert_ne!(std::mem::take(flag), 0, "an object was remembered without need");
}

pub unsafe extern "C" fn function(context: *mut Context, args: *const Slot, count: usize) -> Slot {
    // SAFETY: compiled code passes on its context, and `count` arguments.
    let (guest, args) = unsafe { (guest(context), std::slice::from_raw_parts(args, count)) };
    let site = &guest.sites[args[0].bits as usize];
    assert_eq!(site.args.len(), count - 1);
    guest.call(site, &args[1..])
}

pub unsafe extern "C" fn unit(context: *mut Context, inputs: *const Slot) -> i64 {
    // SAFETY: compiled code passes on its context, and the site's index and then its arguments.
    unsafe {
        let count = guest(context).sites[(*inputs).bits as usize].args.len();
        function(context, inputs, count + 1).bits as i64
    }
}
