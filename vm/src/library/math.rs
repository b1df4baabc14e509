//! The `math` module, with the functions that Lua 5.3 kept for compatibility.

use moonwake_heap::{Gc, Table, Tag, Value};
use moonwake_syntax::{Number, float_pow, float_to_int, number_lt};

use super::Part;
use super::arguments::ensure;
use crate::error::{Error, Result};
use crate::native::{Access, Args, NativeDef, NativeFn, Ret};
use crate::vm::{Random, Vm, unpredictable_seed};

const fn def(name: &'static str, call: NativeFn) -> NativeDef {
    NativeDef::new(name, Access::NoTables, call)
}

macro_rules! of_float {
    ($name:literal, $function:expr) => {
        def($name, |_, args| Ret::one($function(args.float(1)?)))
    };
}

pub(super) const PART: Part = Part {
    module: "math",
    natives: &[
        &def("math.abs", |_, args| match args.get(1).as_int() {
            Some(int) => Ret::one(int.wrapping_abs()),
            None => Ret::one(args.float(1)?.abs()),
        }),
        &def("math.floor", |_, args| Ret::one(round(args, f64::floor)?)),
        &def("math.ceil", |_, args| Ret::one(round(args, f64::ceil)?)),
        &of_float!("math.sqrt", f64::sqrt),
        &of_float!("math.exp", f64::exp),
        &of_float!("math.sin", f64::sin),
        &of_float!("math.cos", f64::cos),
        &of_float!("math.tan", f64::tan),
        &of_float!("math.asin", f64::asin),
        &of_float!("math.acos", f64::acos),
        &of_float!("math.sinh", f64::sinh),
        &of_float!("math.cosh", f64::cosh),
        &of_float!("math.tanh", f64::tanh),
        &of_float!("math.log10", f64::log10),
        &of_float!("math.deg", |x| x * (180.0 / std::f64::consts::PI)),
        &of_float!("math.rad", |x| x * (std::f64::consts::PI / 180.0)),
        &def("math.atan", atan),
        &def("math.log", log),
        &def("math.pow", |_, args| Ret::one(float_pow(args.float(1)?, args.float(2)?))),
        &def("math.fmod", fmod),
        &def("math.modf", modf),
        &def("math.frexp", |vm, args| {
            let mut exponent = 0;
            let fraction = frexp(args.float(1)?, &mut exponent);
            vm.return_all([fraction.into(), i64::from(exponent).into()])
        }),
        &def("math.ldexp", |_, args| Ret::one(ldexp(args.float(1)?, args.int(2)? as i32))),
        &def("math.tointeger", |_, args| Ret::one(args.any(1)?.coerce_to_int())),
        &def("math.type", |vm, args| match args.any(1)?.tag() {
            Tag::Int => Ret::one(vm.library.roots.integer),
            Tag::Float => Ret::one(vm.library.roots.float),
            _ => Ret::one(Value::NIL),
        }),
        &def("math.ult", |_, args| Ret::one((args.int(1)? as u64) < args.int(2)? as u64)),
        &def("math.min", |_, args| extreme(args, number_lt)).with_body(has_other_than_numbers),
        &def("math.max", |_, args| extreme(args, |a, b| number_lt(b, a)))
            .with_body(has_other_than_numbers),
        &def("math.random", random),
        &def("math.randomseed", randomseed),
    ],
    code: r#"
        function body_math_min(best, ...)
          local rest = table_pack(...)
          for n = 1, rest.n do if rest[n] < best then best = rest[n] end end
          return best
        end

        function body_math_max(best, ...)
          local rest = table_pack(...)
          for n = 1, rest.n do if best < rest[n] then best = rest[n] end end
          return best
        end"#,
    finish,
};

// SAFETY: these are the signatures of C's functions, which accept any arguments.
unsafe extern "C" {
    safe fn frexp(x: f64, exponent: &mut i32) -> f64;
    safe fn ldexp(x: f64, exponent: i32) -> f64;
}

fn finish(vm: &mut Vm, math: Gc<Table>) -> Result<()> {
    let atan = vm.field(math, "atan");
    math.set_field(&mut vm.heap, "atan2", atan)?;
    math.set_field(&mut vm.heap, "pi", std::f64::consts::PI)?;
    math.set_field(&mut vm.heap, "huge", f64::INFINITY)?;
    math.set_field(&mut vm.heap, "maxinteger", i64::MAX)?;
    math.set_field(&mut vm.heap, "mininteger", i64::MIN)?;
    vm.library.roots.integer = vm.word("integer");
    vm.library.roots.float = vm.word("float");
    Ok(())
}

#[inline]
fn round(args: Args, to_whole: fn(f64) -> f64) -> Result<Value> {
    if args.get(1).tag() == Tag::Int {
        return Ok(args.get(1));
    }
    let whole = to_whole(args.float(1)?);
    Ok(float_to_int(whole).map_or(whole.into(), Value::from))
}

fn atan(_: &mut Vm, args: Args) -> Result<Ret> {
    let y = args.float(1)?;
    Ret::one(y.atan2(if args.get(2).is_nil() { 1.0 } else { args.float(2)? }))
}

fn log(_: &mut Vm, args: Args) -> Result<Ret> {
    let x = args.float(1)?;
    if args.get(2).is_nil() {
        return Ret::one(x.ln());
    }
    Ret::one(match args.float(2)? {
        2.0 => x.log2(),
        10.0 => x.log10(),
        base => x.ln() / base.ln(),
    })
}

fn fmod(_: &mut Vm, args: Args) -> Result<Ret> {
    match (args.get(1).as_int(), args.get(2).as_int()) {
        (Some(_), Some(0)) => Err(Error::argument(2, "zero")),
        (Some(a), Some(b)) => Ret::one(a.wrapping_rem(b)),
        _ => Ret::one(args.float(1)? % args.float(2)?),
    }
}

fn modf(vm: &mut Vm, args: Args) -> Result<Ret> {
    let x = args.float(1)?;
    let fraction = if x == x.trunc() { 0.0 } else { x - x.trunc() };
    vm.return_all([round(args, f64::trunc)?, fraction.into()])
}

fn has_other_than_numbers(_: &Vm, args: Args) -> bool {
    args.from(1).any(|value| value.as_number().is_none())
}

#[inline]
fn extreme(args: Args, beats: impl Fn(Number, Number) -> bool) -> Result<Ret> {
    let numbers = args.from(1).filter_map(Value::as_number);
    let best = numbers.reduce(|best, number| if beats(number, best) { number } else { best });
    Ret::one(best.ok_or_else(|| Error::argument(1, "value expected"))?)
}

fn random(vm: &mut Vm, args: Args) -> Result<Ret> {
    let generator = &mut vm.library.random;
    let interval = match args.len() {
        0 => return Ret::one(generator.float()),
        1 if args.get(1).coerce_to_int() == Some(0) => return Ret::one(generator.next() as i64),
        _ => interval(args),
    };
    // As in the reference, a call that fails draws a number too.
    let (low, high) = interval.inspect_err(|_| _ = generator.next())?;
    Ret::one(generator.between(low, high))
}

#[inline]
fn interval(args: Args) -> Result<(i64, i64)> {
    let (low, high) = match args.len() {
        1 => (1, args.int(1)?),
        2 => (args.int(1)?, args.int(2)?),
        _ => return Err(Error::library("wrong number of arguments")),
    };
    ensure(low <= high, 1, "interval is empty").and(Ok((low, high)))
}

fn randomseed(vm: &mut Vm, args: Args) -> Result<Ret> {
    let seed =
        if args.len() == 0 { unpredictable_seed() } else { [args.int(1)?, args.int_or(2, 0)?] };
    vm.library.random = Random::seeded(seed);
    vm.return_all(seed.map(Value::from))
}
