//! The table of resops. Each is declared once, with its name, signature, class and meaning.
//!
//! Invariant: a pure operation is total. It gives a result for any arguments, so it may be folded,
//! moved or dropped. The folder and the evaluator both get that result from [`Opcode::apply`].

use std::ops::{Add, Mul};

use crate::{Const, Kind};

/// What an operation does besides giving a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpClass {
    /// Nothing, and its result depends on its arguments and descriptor alone.
    Pure,
    /// Wraps like its pure twin, and tells the overflow guard that follows it at once.
    Overflow,
    /// Reads memory.
    Load,
    /// Writes memory.
    Store,
    /// Makes an object.
    Allocate,
    /// Calls, or takes a call's result.
    Call,
    /// Takes its exit unless its condition holds.
    Guard,
    /// Ends a block.
    Terminator,
}

/// A Rust type that a row of the table computes with.
trait Scalar: Sized {
    const KIND: Kind;
    fn from_const(constant: Const) -> Option<Self>;
    fn into_const(self) -> Const;
}

macro_rules! scalar {
    ($type:ty, $kind:ident, |$bits:ident| $decode:expr, |$value:ident| $encode:expr) => {
        impl Scalar for $type {
            const KIND: Kind = Kind::$kind;

            fn from_const(constant: Const) -> Option<Self> {
                let Const::$kind($bits) = constant else { return None };
                Some($decode)
            }

            fn into_const(self) -> Const {
                let $value = self;
                Const::$kind($encode)
            }
        }
    };
}

struct Address(u64);

scalar!(i64, Int, |bits| bits, |value| value);
scalar!(u64, Int, |bits| bits as u64, |value| value as i64);
scalar!(bool, Int, |bits| bits != 0, |value| i64::from(value));
scalar!(f64, Float, |bits| f64::from_bits(bits), |value| value.to_bits());
scalar!(Address, Ref, |bits| Address(bits), |value| value.0);

macro_rules! opcodes {
    (
        computed { $($(#[$doc:meta])* $op:ident $name:literal $class:ident
            ($($arg:ident: $type:ty),*) -> $result:ty = $meaning:expr;)* }
        others { $($(#[$other_doc:meta])* $other:ident $other_name:literal $other_class:ident;)* }
    ) => {
        /// Names a resop.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Opcode {
            $(#[doc = concat!("`", stringify!($meaning), "`")] $(#[$doc])* $op,)*
            $($(#[$other_doc])* $other,)*
        }

        impl Opcode {
            /// Every opcode.
            pub const ALL: &[Opcode] = &[$(Opcode::$op,)* $(Opcode::$other,)*];

            /// The name in text traces. One that ends in `_` is followed by its result's kind.
            pub fn name(self) -> &'static str {
                match self {
                    $(Opcode::$op => $name,)*
                    $(Opcode::$other => $other_name,)*
                }
            }

            /// What it does besides giving a result.
            #[inline]
            pub fn class(self) -> OpClass {
                match self {
                    $(Opcode::$op => OpClass::$class,)*
                    $(Opcode::$other => OpClass::$other_class,)*
                }
            }

            /// The kinds of the arguments and the result, for the opcodes that `apply` computes.
            #[inline]
            pub fn signature(self) -> Option<(&'static [Kind], Kind)> {
                match self {
                    $(Opcode::$op => Some((&[$(<$type>::KIND),*], <$result>::KIND)),)*
                    _ => None,
                }
            }

            /// The result of arithmetic or a comparison on arguments that fit its signature.
            pub fn apply(self, args: &[Const]) -> Option<Const> {
                match (self, args) {
                    $((Opcode::$op, &[$($arg),*]) => {
                        $(let $arg = <$type>::from_const($arg)?;)*
                        Some(<$result>::into_const($meaning))
                    })*
                    _ => None,
                }
            }
        }
    };
}

opcodes! {
    computed {
        IntAdd "int_add" Pure (a: i64, b: i64) -> i64 = a.wrapping_add(b);
        IntSub "int_sub" Pure (a: i64, b: i64) -> i64 = a.wrapping_sub(b);
        IntMul "int_mul" Pure (a: i64, b: i64) -> i64 = a.wrapping_mul(b);
        IntFloorDiv "int_floor_div" Pure (a: i64, b: i64) -> i64 = floor_div(a, b);
        IntFloorMod "int_floor_mod" Pure (a: i64, b: i64) -> i64 = floor_mod(a, b);
        UintDiv "uint_div" Pure (a: u64, b: u64) -> u64 = a.checked_div(b).unwrap_or(0);
        UintMulHigh "uint_mul_high" Pure (a: u64, b: u64) -> u64 =
            ((u128::from(a) * u128::from(b)) >> 64) as u64;
        IntAnd "int_and" Pure (a: i64, b: i64) -> i64 = a & b;
        IntOr "int_or" Pure (a: i64, b: i64) -> i64 = a | b;
        IntXor "int_xor" Pure (a: i64, b: i64) -> i64 = a ^ b;
        IntLshift "int_lshift" Pure (a: i64, b: i64) -> i64 = a << (b & 63);
        IntRshift "int_rshift" Pure (a: i64, b: i64) -> i64 = a >> (b & 63);
        UintRshift "uint_rshift" Pure (a: u64, b: u64) -> u64 = a >> (b & 63);
        IntNeg "int_neg" Pure (a: i64) -> i64 = a.wrapping_neg();
        IntInvert "int_invert" Pure (a: i64) -> i64 = !a;
        IntMin "int_min" Pure (a: i64, b: i64) -> i64 = a.min(b);
        IntMax "int_max" Pure (a: i64, b: i64) -> i64 = a.max(b);
        IntIsTrue "int_is_true" Pure (a: i64) -> bool = a != 0;
        IntIsZero "int_is_zero" Pure (a: i64) -> bool = a == 0;
        IntLt "int_lt" Pure (a: i64, b: i64) -> bool = a < b;
        IntLe "int_le" Pure (a: i64, b: i64) -> bool = a <= b;
        IntEq "int_eq" Pure (a: i64, b: i64) -> bool = a == b;
        IntNe "int_ne" Pure (a: i64, b: i64) -> bool = a != b;
        IntGt "int_gt" Pure (a: i64, b: i64) -> bool = a > b;
        IntGe "int_ge" Pure (a: i64, b: i64) -> bool = a >= b;
        UintLt "uint_lt" Pure (a: u64, b: u64) -> bool = a < b;
        UintLe "uint_le" Pure (a: u64, b: u64) -> bool = a <= b;
        UintGt "uint_gt" Pure (a: u64, b: u64) -> bool = a > b;
        UintGe "uint_ge" Pure (a: u64, b: u64) -> bool = a >= b;
        IntAddOvf "int_add_ovf" Overflow (a: i64, b: i64) -> i64 = a.wrapping_add(b);
        IntSubOvf "int_sub_ovf" Overflow (a: i64, b: i64) -> i64 = a.wrapping_sub(b);
        IntMulOvf "int_mul_ovf" Overflow (a: i64, b: i64) -> i64 = a.wrapping_mul(b);
        FloatAdd "float_add" Pure (a: f64, b: f64) -> f64 = in_order(a, b, f64::add);
        FloatSub "float_sub" Pure (a: f64, b: f64) -> f64 = a - b;
        FloatMul "float_mul" Pure (a: f64, b: f64) -> f64 = in_order(a, b, f64::mul);
        FloatTrueDiv "float_truediv" Pure (a: f64, b: f64) -> f64 = a / b;
        FloatNeg "float_neg" Pure (a: f64) -> f64 = -a;
        FloatAbs "float_abs" Pure (a: f64) -> f64 = a.abs();
        FloatSqrt "float_sqrt" Pure (a: f64) -> f64 = a.sqrt();
        FloatFloor "float_floor" Pure (a: f64) -> f64 = a.floor();
        FloatCeil "float_ceil" Pure (a: f64) -> f64 = a.ceil();
        FloatLt "float_lt" Pure (a: f64, b: f64) -> bool = a < b;
        FloatLe "float_le" Pure (a: f64, b: f64) -> bool = a <= b;
        FloatEq "float_eq" Pure (a: f64, b: f64) -> bool = a == b;
        FloatNe "float_ne" Pure (a: f64, b: f64) -> bool = a != b;
        FloatGt "float_gt" Pure (a: f64, b: f64) -> bool = a > b;
        FloatGe "float_ge" Pure (a: f64, b: f64) -> bool = a >= b;
        CastIntToFloat "cast_int_to_float" Pure (a: i64) -> f64 = a as f64;
        /// It rounds towards zero and saturates, and NaN gives 0.
        CastFloatToInt "cast_float_to_int" Pure (a: f64) -> i64 = a as i64;
        /// For a guest whose objects never move.
        CastPtrToInt "cast_ptr_to_int" Pure (a: Address) -> u64 = a.0;
        PtrEq "ptr_eq" Pure (a: Address, b: Address) -> bool = a.0 == b.0;
        PtrNe "ptr_ne" Pure (a: Address, b: Address) -> bool = a.0 != b.0;
    }
    others {
        /// `(payload) -> dyn`, under the tag in the descriptor. A reference must not be null.
        Box "box" Pure;
        /// `(dyn) -> payload`, of a value that a guard has shown to have the descriptor's tag.
        Unbox "unbox_" Pure;
        /// `(dyn) -> int`: the number of the tag.
        TagOf "tag_of" Pure;
        /// `(index, constants…) -> number`: the constant that the index's low bits choose. They are
        /// all integers or all floats, and their number is a power of two.
        Lookup "lookup_" Pure;
        /// `(condition, a, b) -> int`: `a` unless the condition is 0, and then `b`.
        IntSelect "int_select" Pure;

        /// `(object) -> value` of the descriptor's field.
        GetField "getfield_gc_" Load;
        /// `(array, index) -> value`. The index is within bounds.
        GetItem "getarrayitem_gc_" Load;
        /// `(array) -> int`.
        ArrayLen "arraylen_gc" Load;
        /// `(object) -> 0 or 1`: whether its class is the descriptor's or extends it.
        InstanceOf "instanceof" Load;
        /// `(object, value)`.
        SetField "setfield_gc" Store;
        /// `(array, index, value)`. The index is within bounds.
        SetItem "setarrayitem_gc" Store;
        /// `(source, target, source start, target start, count)`, within bounds. They may overlap.
        CopyItems "copyarray_gc" Store;

        /// `() -> ref`: a zeroed struct.
        New "new" Allocate;
        /// `() -> ref`: a zeroed instance of a class.
        NewWithVtable "new_with_vtable" Allocate;
        /// `(length) -> ref`: a zeroed array. The length fits in 32 bits.
        NewArray "new_array" Allocate;

        /// `(arguments…) -> value`: calls the descriptor's function. `call_n` has no result.
        Call "call_" Call;
        /// `(entry address, inputs…) -> int`: runs another compiled graph, which may do anything.
        /// Gives the number of values that it finished with, or -1 if it left through a snapshot
        /// or there was no room to run it. After -1 the caller must leave too, with no effect.
        CallUnit "call_unit" Call;
        /// `(count, constant index) -> value`: one of the `count` results of the latest call, or
        /// zero past the last. No other call lies between that call and this operation.
        CallResult "call_result_" Call;

        /// `(int)`: it is not 0.
        GuardTrue "guard_true" Guard;
        /// `(int)`: it is 0.
        GuardFalse "guard_false" Guard;
        /// `(value, value)`: they have the same bits, and the same tag if they are dynamic.
        GuardValue "guard_value" Guard;
        /// `(ref)`: it is not null.
        GuardNonnull "guard_nonnull" Guard;
        /// `(ref)`: it is null.
        GuardIsnull "guard_isnull" Guard;
        /// `(object)`: its class or array type is exactly the descriptor's.
        GuardClass "guard_class" Guard;
        /// `(ref)`: it is not null, and its class is exactly the descriptor's.
        GuardNonnullClass "guard_nonnull_class" Guard;
        /// `(dyn)`: it has the descriptor's tag.
        GuardTag "guard_tag" Guard;
        /// `()`: the operation just before did not overflow.
        GuardNoOverflow "guard_no_overflow" Guard;
        /// `()`: the operation just before overflowed.
        GuardOverflow "guard_overflow" Guard;
        /// `()`: no call has raised an exception.
        GuardNoException "guard_no_exception" Guard;
        /// `()`: nobody has asked compiled code to stop. Any thread may ask, at any time.
        GuardNoInterrupt "guard_no_interrupt" Guard;
        /// `()`: the stack has room for `call_unit`. Throughout one run of a graph, either this
        /// holds and no such call is refused, or it fails and all are.
        GuardStackRoom "guard_stack_room" Guard;
        /// `()`: always. At the start of a loop it invites the optimizer to test there what later
        /// guards would, and to leave by this exit if that fails. The guest promises that a load
        /// whose operands do not vary in the loop is made safe by the guards that dominate it and
        /// whose operands do not vary either, and that it makes progress after leaving here.
        GuardFutureCondition "guard_future_condition" Guard;

        /// Goes along its edge.
        Jump "jump" Terminator;
        /// `(values…)`: returns them to whoever ran the graph.
        Finish "finish" Terminator;
        /// `(count)`: ends as the `call_unit` that gave `count` ended, with its results or with -1.
        FinishCall "finish_call" Terminator;
        /// Resumes the guest from its snapshot, like a guard that always fails.
        Leave "leave" Terminator;

        // The vector resops come last, as `is_vector` expects.
        /// `(array, index) -> vector`: the integers or floats from the index on, within bounds.
        VecLoad "vec_load_" Load;
        /// `(array, index, vector)`, within bounds.
        VecStore "vec_store" Store;
        /// `(first, second) -> vector`.
        VecPack "vec_pack_" Pure;
        /// `(vector, constant lane) -> number`.
        VecUnpack "vec_unpack_" Pure;
        /// `int_add` on each lane.
        VecIntAdd "vec_int_add" Pure;
        /// `int_sub` on each lane.
        VecIntSub "vec_int_sub" Pure;
        /// `int_mul` on each lane.
        VecIntMul "vec_int_mul" Pure;
        /// `int_and` on each lane.
        VecIntAnd "vec_int_and" Pure;
        /// `int_or` on each lane.
        VecIntOr "vec_int_or" Pure;
        /// `int_xor` on each lane.
        VecIntXor "vec_int_xor" Pure;
        /// `int_lshift` on each lane, by one scalar count.
        VecIntLshift "vec_int_lshift" Pure;
        /// `int_rshift` on each lane, by one scalar count.
        VecIntRshift "vec_int_rshift" Pure;
        /// `uint_rshift` on each lane, by one scalar count.
        VecUintRshift "vec_uint_rshift" Pure;
        /// `int_neg` on each lane.
        VecIntNeg "vec_int_neg" Pure;
        /// `int_invert` on each lane.
        VecIntInvert "vec_int_invert" Pure;
        /// `int_min` on each lane.
        VecIntMin "vec_int_min" Pure;
        /// `int_max` on each lane.
        VecIntMax "vec_int_max" Pure;
        /// `float_add` on each lane.
        VecFloatAdd "vec_float_add" Pure;
        /// `float_sub` on each lane.
        VecFloatSub "vec_float_sub" Pure;
        /// `float_mul` on each lane.
        VecFloatMul "vec_float_mul" Pure;
        /// `float_truediv` on each lane.
        VecFloatTrueDiv "vec_float_truediv" Pure;
        /// `float_neg` on each lane.
        VecFloatNeg "vec_float_neg" Pure;
        /// `float_abs` on each lane.
        VecFloatAbs "vec_float_abs" Pure;
        /// `float_sqrt` on each lane.
        VecFloatSqrt "vec_float_sqrt" Pure;
        /// `float_floor` on each lane.
        VecFloatFloor "vec_float_floor" Pure;
        /// `float_ceil` on each lane.
        VecFloatCeil "vec_float_ceil" Pure;
        /// `cast_int_to_float` on each lane.
        VecCastIntToFloat "vec_cast_int_to_float" Pure;
    }
}

/// Adds or multiplies. Of two NaNs it gives the first, although Rust may swap the operands.
#[inline]
fn in_order(a: f64, b: f64, operation: impl Fn(f64, f64) -> f64) -> f64 {
    /// Subtraction chooses between NaNs in the same way, and does not commute.
    #[cold]
    #[inline(never)]
    fn first_nan(a: f64, b: f64) -> f64 {
        a - b
    }
    if a.is_nan() { first_nan(a, b) } else { operation(a, b) }
}

/// Division that rounds down. Dividing by 0 gives 0, and `i64::MIN / -1` wraps.
fn floor_div(a: i64, b: i64) -> i64 {
    if b == 0 {
        return 0;
    }
    let inexact_and_negative = a.wrapping_rem(b) != 0 && (a ^ b) < 0;
    a.wrapping_div(b) - i64::from(inexact_and_negative)
}

/// The remainder of [`floor_div`], which has the sign of `b`. Dividing by 0 gives 0.
fn floor_mod(a: i64, b: i64) -> i64 {
    let remainder = a.checked_rem(b).unwrap_or(0);
    if remainder != 0 && (remainder ^ b) < 0 { remainder + b } else { remainder }
}
