//! The host's own errors, which cross Lua inside a userdata.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use moonwake_heap::Value as Raw;

use super::userdata::shared_value;
use super::{AnyUserData, Bytes, FromLua, Lua, Methods, Result, UserData, Value};

/// An error that was given to [`Error::external`](super::Error::external). Only its clones equal it.
#[derive(Clone)]
pub struct ExternalError(pub(super) Arc<dyn std::error::Error + Send + Sync>);

// So that `Error` is as safe to unwind past as its other variants. The error is only ever read.
impl std::panic::UnwindSafe for ExternalError {}
impl std::panic::RefUnwindSafe for ExternalError {}

impl Deref for ExternalError {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl PartialEq for ExternalError {
    fn eq(&self, other: &ExternalError) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ExternalError {}

impl fmt::Debug for ExternalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

struct Carrier(ExternalError);

impl UserData for Carrier {
    fn name() -> &'static str {
        "error"
    }

    fn register(methods: &Methods<Carrier>) -> Result<()> {
        methods.add_leaf_method("__tostring", |_, carrier, ()| Ok(carrier.0.to_string()))?;
        let concat = methods.lua().create_leaf_function(|lua, (left, right): (Value, Value)| {
            let text = |value| match lua.external_error(&value) {
                Some(error) => Ok(error.to_string().into_bytes()),
                None => Bytes::from_lua(value, lua).map(|bytes| bytes.0),
            };
            Ok(Bytes([text(left)?, text(right)?].concat()))
        });
        methods.add_function("__concat", concat?)
    }
}

/// The error in a value of the VM's, if it carries one.
pub(super) fn carried_by(value: Raw) -> Option<ExternalError> {
    Some(shared_value::<Carrier>(value.as_userdata()?)?.try_borrow().ok()?.0.clone())
}

impl Lua {
    pub(super) fn carrier_of(&self, error: ExternalError) -> Result<AnyUserData> {
        self.create_userdata(Carrier(error))
    }

    /// The host's own error, if `value` is one that Lua has caught.
    pub fn external_error(&self, value: &Value) -> Option<ExternalError> {
        let Value::UserData(userdata) = value else { return None };
        userdata.with(|carrier: &Carrier| carrier.0.clone()).ok()
    }
}
