//! The host's own values, one of each type, which its functions reach through their `Lua`.
//!
//! Invariant: the map is never borrowed while the host's code runs, a value's `Drop` included.

use std::any::TypeId;
use std::cell::RefCell;
use std::rc::Rc;

use super::{Error, Lua, Result};

const BUSY: Error = Error::Misuse("the application data is already borrowed");

impl Lua {
    fn app_data<T: 'static>(&self) -> Result<Rc<RefCell<T>>> {
        let shared = self.0.app_data.borrow().get(&TypeId::of::<T>()).cloned();
        let shared = shared.and_then(|shared| shared.downcast().ok());
        shared.ok_or(Error::Misuse("there is no application data of this type"))
    }

    /// Keeps `value` with the VM, and gives the `T` that it replaces. That must not be in use.
    pub fn set_app_data<T: 'static>(&self, value: T) -> Result<Option<T>> {
        let old = self.remove_app_data()?;
        self.0.app_data.borrow_mut().insert(TypeId::of::<T>(), Rc::new(RefCell::new(value)));
        Ok(old)
    }

    /// Takes the VM's `T` back, if it has one. That must not be in use.
    pub fn remove_app_data<T: 'static>(&self) -> Result<Option<T>> {
        let Ok(shared) = self.app_data::<T>() else { return Ok(None) };
        shared.try_borrow_mut().map_err(|_| BUSY)?;
        self.0.app_data.borrow_mut().remove(&TypeId::of::<T>());
        Ok(Rc::into_inner(shared).map(RefCell::into_inner))
    }

    /// Shows `action` the VM's `T`, if it has one that is not being changed.
    pub fn with_app_data<T: 'static, R>(&self, action: impl FnOnce(&T) -> R) -> Result<R> {
        self.app_data()?.try_borrow().map(|value| action(&value)).or(Err(BUSY))
    }

    /// Lets `action` change the VM's `T`, if it has one that is not in use.
    pub fn with_app_data_mut<T: 'static, R>(&self, action: impl FnOnce(&mut T) -> R) -> Result<R> {
        self.app_data()?.try_borrow_mut().map(|mut value| action(&mut value)).or(Err(BUSY))
    }
}
