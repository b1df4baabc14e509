//! The natives that the recorder knows by more than their declared effects.

macro_rules! builtins {
    (
        $($plain:ident $plain_name:literal,)*
        ; $($(#[$doc:meta])* $group:ident { $($member:ident $name:literal,)* })*
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Builtin {
            $($plain,)*
            $($group($group),)*
        }

        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub enum $group {
                $($member,)*
            }
        )*

        impl Builtin {
            /// The native with this name, if it is one of these.
            pub const fn named(name: &str) -> Option<Builtin> {
                match name.as_bytes() {
                    $($plain_name => Some(Builtin::$plain),)*
                    $($($name => Some(Builtin::$group($group::$member)),)*)*
                    _ => None,
                }
            }
        }
    };
}

builtins! {
    Next b"next",
    IpairsStep b"for.iterator",
    Pcall b"pcall",
    Error b"error",
    Throw b"throw",
    Resume b"coroutine.resume",
    Yield b"coroutine.yield",
    Status b"coroutine.status",
    IsYieldable b"coroutine.isyieldable",
    PureHostFunction b"host.pure",
    ;
    /// Of the basic library, and their twins in `debug`.
    Base {
        Assert b"assert",
        GetMetatable b"getmetatable",
        GetRawMetatable b"debug.getmetatable",
        Ipairs b"ipairs",
        Pairs b"pairs",
        RawEqual b"rawequal",
        RawGet b"rawget",
        RawLen b"rawlen",
        RawSet b"rawset",
        Select b"select",
        SetMetatable b"setmetatable",
        ToNumber b"tonumber",
        ToString b"tostring",
        Type b"type",
    }
    /// Of `moonwake.hints`.
    Hint {
        MaySkip b"may_skip",
        Position b"hints.position",
        Promote b"hints.promote",
        Recall b"recall",
    }
    /// Of `math`.
    Math {
        Abs b"math.abs",
        Ceil b"math.ceil",
        Cos b"math.cos",
        Exp b"math.exp",
        Floor b"math.floor",
        Log b"math.log",
        Max b"math.max",
        Min b"math.min",
        Random b"math.random",
        Sin b"math.sin",
        Sqrt b"math.sqrt",
        Tan b"math.tan",
        ToInteger b"math.tointeger",
        Type b"math.type",
    }
    /// Of `string`.
    Text {
        Byte b"string.byte",
        Char b"string.char",
        Find b"string.find",
        Format b"string.format",
        Len b"string.len",
        Match b"string.match",
        Sub b"string.sub",
    }
    /// Of `table`.
    List {
        Insert b"table.insert",
        Pack b"table.pack",
        Remove b"table.remove",
        Unpack b"table.unpack",
    }
}
