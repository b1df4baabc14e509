//! The routines through which Rust code runs Lua.

use super::{Part, private};
use crate::native::{Access, NativeDef, Ret};

pub(super) const PART: Part = Part {
    module: "_G",
    natives: &[
        // The native that tracebacks end with, as they end with the reference's host.
        &NativeDef::new("host.call", Access::NoTables, |_, _| Ok(Ret::None)),
        // The message handler. It leaves the error as it is, and its description in `last_failure`.
        &NativeDef::new("host.explain", Access::NoTables, |_, _| Ok(Ret::None))
            .with_body(|_, _| true),
    ],
    code: r#"
        function body_host_explain(err)
          local custom = type(err) ~= "string" and metafield(err, "__tostring")
          local text = custom and custom(err)
          last_failure = type(text) == "string" and { err, text } or { err, err, debug_traceback(nil, 2) }
          return err
        end

        function host_get(object, key) return object[key] end
        function host_set(object, key, value) object[key] = value end

        -- Runs the rest of a function that yields. Each step gives the next one or false, and values.
        function host_steps(step, ...)
          if not step then return ... end
          return host_steps(step(coroutine_yield(...)))
        end

        -- The metamethods of a type that has fields. Each type's closures have globals of their own.
        function host_index(object, key)
          local getter = getters[key]
          if getter then return (getter(object)) end
          local member = members[key]
          if member == nil and get_other then return (get_other(object, key)) end
          return member
        end

        function host_newindex(object, key, value)
          local setter = setters[key]
          if setter then setter(object, value) else set_other(object, key, value) end
        end"#,
    finish: |vm, _| {
        vm.library.roots.host = private(vm, "host_call");
        vm.library.roots.host_handler = private(vm, "host_explain");
        Ok(())
    },
};
