//! Fuel, and the request to halt.
//!
//! Invariant: what burns fuel is the same whether code is interpreted or compiled. A program's
//! function burns one unit when it starts and at each iteration of a loop. The library's Lua code
//! burns none, since a trace may run a body where the interpreter would run its native. Instead
//! both [`Vm::spend`] the same amount, which is nothing for any call that the recorder traces through.

use moonwake_heap::{Proto, interrupt};
use moonwake_tracer::Word;

use super::{Broken, Vm};
use crate::error::{Error, Halt, Limit, Result};

#[derive(Default)]
pub struct Fuel {
    is_metered: bool,
    /// Compiled code reads its address from here.
    pub(crate) left: Box<Word>,
}

impl Fuel {
    /// The interpreter burns these last units. A compiled poll makes sure that there are more,
    /// which lets the optimizer drop the tests in the inlined calls after it.
    pub const RESERVE: i64 = 64;

    #[inline]
    pub fn is_metered(&self) -> bool {
        self.is_metered
    }

    #[inline]
    pub fn is_low(&self) -> bool {
        self.is_metered && self.left.value.get() <= Fuel::RESERVE
    }

    pub fn left(&self) -> Option<u64> {
        self.is_metered.then(|| self.left.value.get() as u64)
    }

    /// The word that the polls of `proto` count down, if they do.
    #[inline]
    pub fn tank(&self, proto: &Proto) -> Option<&Word> {
        (self.is_metered && !proto.chunk.is_library).then_some(&*self.left)
    }

    /// Undoes a poll's burning, for compiled code that is about to pass the same poll.
    #[inline]
    pub fn refund(&self, proto: &Proto) {
        self.tank(proto).inspect(|tank| tank.value.update(|left| left + 1));
    }

    pub fn burn(&self, units: u64) -> Result<()> {
        let rest = self.left().and_then(|left| left.checked_sub(units));
        self.left.value.set(rest.unwrap_or(0) as i64);
        rest.map(drop).ok_or_else(|| Halt::Limit(Limit::Fuel).into())
    }
}

impl Vm {
    pub const STEPS_PER_UNIT: u64 = 32;

    pub fn set_fuel(&mut self, fuel: Option<u64>) {
        self.fuel.left.value.set(fuel.map_or(0, |fuel| fuel.min(i64::MAX as u64) as i64));
        if std::mem::replace(&mut self.fuel.is_metered, fuel.is_some()) != fuel.is_some() {
            self.assumptions.note(&self.heap, Broken::Metering);
        }
        self.meter_polls();
    }

    /// While fuel is metered, a standing request keeps the interpreter from skipping any poll.
    pub fn meter_polls(&self) {
        if self.fuel.is_metered {
            self.heap.request(interrupt::METERED);
        } else {
            self.heap.take_request(interrupt::METERED);
        }
    }

    /// Fails if the program has been asked to stop.
    pub fn check_interruption(&self) -> Result<()> {
        if self.heap.requests() & interrupt::HALT != 0 {
            Err(Halt::Limit(Limit::Stopped).into())
        } else if self.heap.take_request(interrupt::STOP) {
            Err(Error::runtime("interrupted!"))
        } else {
            Ok(())
        }
    }

    /// Accounts for a native's work, in steps that are each like the copying of one item. Any native
    /// that may run long calls this now and then, so that it can be stopped.
    #[inline]
    pub fn spend(&self, steps: u64) -> Result<()> {
        if steps < Vm::STEPS_PER_UNIT {
            return Ok(());
        }
        if self.fuel.is_metered {
            self.fuel.burn(steps / Vm::STEPS_PER_UNIT)?;
        }
        self.check_interruption()
    }
}
