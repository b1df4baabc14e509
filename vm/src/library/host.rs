//! The routines through which Rust code runs Lua.

use super::Part;
use crate::native::{Access, NativeDef, Ret};

pub(super) const PART: Part = Part {
    module: "_G",
    natives: &[
        // The native that tracebacks end with, as they end with the reference's host.
        &NativeDef::new("host.call", Access::NoTables, |_, _| Ok(Ret::None)).with_body(|_, _| true),
        &NativeDef::new("host.explain", Access::NoTables, |_, _| Ok(Ret::None))
            .with_body(|_, _| true),
    ],
    code: r#"
        function body_host_call(f, ...)
          local stay <close> = nil
          return f(...)
        end

        function body_host_explain(err)
          local kind = type(err)
          if kind ~= "string" and kind ~= "number" then
            local custom = metafield(err, "__tostring")
            local text = custom and custom(err)
            if type(text) == "string" then return text end
            err = "(error object is a " .. kind .. " value)"
          end
          return (debug_traceback(err, 2))
        end

        function import(globals, name, module) globals[name] = globals.require(module) end

        function text_of_global(globals, name)
          local value = globals[name]
          if value ~= nil then return (text_of(value)) end
        end"#,
    finish: |_, _| {},
};
