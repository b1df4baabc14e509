//! The routines through which Rust code runs Lua.

use super::Part;
use crate::native::{Access, NativeDef, Ret};

pub(super) const PART: Part = Part {
    module: "_G",
    natives: &[
        // The native that tracebacks end with, as they end with the reference's host.
        &NativeDef::new("host.call", Access::NoTables, |_, _| Ok(Ret::None)).with_body(|_, _| true),
        // The message handler. It leaves the error as it is, and its description in `last_failure`.
        &NativeDef::new("host.explain", Access::NoTables, |_, _| Ok(Ret::None))
            .with_body(|_, _| true),
    ],
    code: r#"
        function body_host_call(f, ...)
          local stay <close> = nil
          return f(...)
        end

        function body_host_explain(err)
          local custom = type(err) ~= "string" and metafield(err, "__tostring")
          local text = custom and custom(err)
          last_failure = type(text) == "string" and { err, text } or { err, err, debug_traceback(nil, 2) }
          return err
        end

        function host_get(object, key) return object[key] end
        function host_set(object, key, value) object[key] = value end"#,
    finish: |_, _| Ok(()),
};
