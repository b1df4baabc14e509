//! The roots that the host's handles hold.

use moonwake_heap::{List, Marker, Meter, Value};

/// The objects that the host's handles keep alive.
pub struct Pins {
    objects: List<Value>,
    free: List<usize>,
}

impl Pins {
    pub fn new(meter: &Meter) -> Pins {
        Pins { objects: meter.list(), free: meter.list() }
    }

    pub fn trace(&self, marker: &mut Marker) {
        marker.values(self.objects.iter().copied());
    }

    /// Gives the slot to [`Pins::remove`] it by.
    #[inline]
    pub fn add(&mut self, object: Value) -> usize {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.objects.push(Value::NIL);
            self.objects.len() - 1
        });
        self.objects[slot] = object;
        slot
    }

    #[inline]
    pub fn remove(&mut self, slot: usize) {
        self.objects[slot] = Value::NIL;
        self.free.push(slot);
    }
}
