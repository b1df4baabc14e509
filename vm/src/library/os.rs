//! The `os` module, on C's notions of time and commands. The only locale is "C".

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use moonwake_heap::{Gc, Table, Tag, Value};

use super::Part;
use super::arguments::{before_zero, name_in};
use super::buffer::Buffer;
use super::io::{c_string, checked, interruptibly, report, report_status, waiting};
use crate::error::{Error, Halt, Result};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::text::in_c_locale;
use crate::vm::Vm;

pub(super) const PART: Part = Part {
    module: "os",
    natives: &[
        &NativeDef::new("os.clock", Access::NoTables, |_, _| Ret::one(processor_seconds())),
        &NativeDef::new("os.time", Access::WritesTables, time)
            .with_body(|_, args| args.get(1).as_table().is_some_and(|t| t.metatable().is_some())),
        &NativeDef::new("os.date", Access::NoTables, date),
        &NativeDef::new("os.difftime", Access::NoTables, |_, args| {
            Ret::one((i128::from(args.int(1)?) - i128::from(args.int(2)?)) as f64)
        }),
        &NativeDef::new("os.getenv", Access::NoTables, |vm, args| {
            let value = std::env::var_os(os_string(vm, args, 1)?);
            Ret::one(value.map(|value| vm.string(value.as_bytes())).transpose()?)
        }),
        &waiting!("os.remove", remove),
        &waiting!("os.rename", |vm, args| {
            let outcome = std::fs::rename(os_string(vm, args, 1)?, os_string(vm, args, 2)?);
            report(vm, outcome.and(Ok(true)), None)
        }),
        &waiting!("os.tmpname", tmpname),
        &waiting!("os.execute", execute),
        &NativeDef::new("os.setlocale", Access::NoTables, setlocale),
        &NativeDef::new("os.exit", Access::Frames, exit),
        &NativeDef::helper("plain_time", Access::WritesTables, time),
    ],
    code: r#"
        function body_os_time(date)
          local plain = {}
          for name in string_gmatch("year month day hour min sec isdst", "%a+") do
            plain[name] = date[name]
          end
          local time = plain_time(plain)
          for name, value in next, plain do date[name] = value end
          return time
        end"#,
    finish: |_, _| Ok(()),
};

fn os_string(vm: &mut Vm, args: Args, n: usize) -> Result<OsString> {
    Ok(OsStr::from_bytes(name_in(args.string(vm, n)?.bytes())).into())
}

fn processor_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes to the structure given.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    (time.tv_sec * 1_000_000 + time.tv_nsec / 1000) as f64 / 1e6
}

fn now() -> i64 {
    // SAFETY: it accepts a null pointer.
    unsafe { libc::time(std::ptr::null_mut()) }
}

fn blank_date() -> libc::tm {
    // SAFETY: zero is valid for its integers and its pointer.
    unsafe { std::mem::zeroed() }
}

/// The fields of a date table: each name, C's field, and how much less C's is. The first six say
/// which moment is meant.
fn fields(date: &mut libc::tm) -> [(&'static str, &mut i32, i64); 8] {
    [
        ("year", &mut date.tm_year, 1900),
        ("month", &mut date.tm_mon, 1),
        ("day", &mut date.tm_mday, 0),
        ("hour", &mut date.tm_hour, 0),
        ("min", &mut date.tm_min, 0),
        ("sec", &mut date.tm_sec, 0),
        ("yday", &mut date.tm_yday, 1),
        ("wday", &mut date.tm_wday, 1),
    ]
}

fn fill(vm: &mut Vm, table: Gc<Table>, mut date: libc::tm) -> Result<()> {
    for (name, field, origin) in fields(&mut date) {
        table.set_field(&mut vm.heap, name, i64::from(*field) + origin)?;
    }
    if date.tm_isdst >= 0 {
        table.set_field(&mut vm.heap, "isdst", date.tm_isdst > 0)?;
    }
    Ok(())
}

fn time(vm: &mut Vm, args: Args) -> Result<Ret> {
    if args.get(1).is_nil() {
        return Ret::one(now());
    }
    let (table, mut date) = (args.table(1)?, blank_date());
    let defaults = [None, None, None, Some(12), Some(0), Some(0)];
    for ((name, field, origin), default) in fields(&mut date).into_iter().zip(defaults) {
        let given = vm.field(table, name);
        let value = match given.coerce_to_int() {
            Some(int) => i32::try_from(int.saturating_sub(origin)).or(Err("is out-of-bound")),
            None if given.is_nil() => default.ok_or("missing in date table"),
            None => Err("is not an integer"),
        };
        *field = value.map_err(|problem| Error::library(format!("field '{name}' {problem}")))?;
    }
    let is_summer = vm.field(table, "isdst");
    date.tm_isdst = if is_summer.is_nil() { -1 } else { is_summer.is_truthy().into() };
    // SAFETY: it reads and normalizes the structure given.
    let time = unsafe { libc::mktime(&mut date) };
    fill(vm, table, date)?;
    if time == -1 {
        return Err(Error::library("time result cannot be represented in this installation"));
    }
    Ret::one(time)
}

/// How long the conversion of `strftime` is that `text` starts with, after its `%`.
fn conversion_len(text: &[u8]) -> Option<usize> {
    match text {
        [b'E', letter, ..] => b"cCxXyY".contains(letter).then_some(2),
        [b'O', letter, ..] => b"deHImMSuUVwWy".contains(letter).then_some(2),
        [letter, ..] => b"aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyYzZ%".contains(letter).then_some(1),
        [] => None,
    }
}

fn date(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (format, time) = (args.string_or(vm, 1, "%c")?, args.int_or(2, now())?);
    let format = format.bytes();
    let (mut date, is_universal) = (blank_date(), format.starts_with(b"!"));
    let split = if is_universal { libc::gmtime_r } else { libc::localtime_r };
    // SAFETY: either function reads the time and writes the structure given.
    if unsafe { split(&time, &mut date) }.is_null() {
        return Err(Error::library("date result cannot be represented in this installation"));
    }
    let mut rest = &format[usize::from(is_universal)..];
    if before_zero(rest) == b"*t" {
        let table = vm.heap.new_table();
        fill(vm, table, date)?;
        return Ret::one(table);
    }
    let mut text = Buffer::take(vm);
    while let Some(percent) = memchr::memchr(b'%', rest) {
        text.add(&rest[..percent])?;
        rest = &rest[percent..];
        let Some(len) = conversion_len(&rest[1..]) else {
            return Err(Error::argument(
                1,
                [b"invalid conversion specifier '", name_in(rest), b"'"].concat(),
            ));
        };
        let (conversion, mut piece) = (c_string(&rest[..=len]), [0_u8; 250]);
        // SAFETY: the conversion is valid, and no more than the size given is written.
        let written = in_c_locale(|| unsafe {
            libc::strftime(piece.as_mut_ptr().cast(), piece.len(), conversion.as_ptr(), &date)
        });
        text.add(&piece[..written])?;
        rest = &rest[len + 1..];
    }
    text.add(rest)?;
    Ret::one(text.finish(vm)?)
}

fn remove(vm: &mut Vm, args: Args) -> Result<Ret> {
    let path = c_string(args.string(vm, 1)?.bytes());
    // SAFETY: it is a C string.
    let outcome = checked(unsafe { libc::remove(path.as_ptr()) });
    report(vm, outcome.and(Ok(true)), Some(path.as_bytes()))
}

fn tmpname(vm: &mut Vm, _: Args) -> Result<Ret> {
    let mut name = *b"/tmp/lua_XXXXXX\0";
    // SAFETY: the template is a C string that may be changed, and the descriptor is ours to close.
    let made =
        unsafe { checked(libc::mkstemp(name.as_mut_ptr().cast())).map(|fd| libc::close(fd)) };
    made.map_err(|_| Error::library("unable to generate a unique filename"))?;
    Ret::one(vm.string(before_zero(&name))?)
}

fn execute(vm: &mut Vm, args: Args) -> Result<Ret> {
    let command = args.optional_string(vm, 1)?.map(|command| c_string(command.bytes()));
    // SAFETY: it takes a C string, or null to ask whether there is a shell.
    let status = unsafe { libc::system(command.as_ref().map_or(std::ptr::null(), |c| c.as_ptr())) };
    if command.is_some() { report_status(vm, checked(status)) } else { Ret::one(status != 0) }
}

fn setlocale(vm: &mut Vm, args: Args) -> Result<Ret> {
    let locale = args.string_or(vm, 1, "C")?;
    let categories = ["all", "collate", "ctype", "monetary", "numeric", "time"];
    args.choice(vm, 2, Some("all"), &categories.map(|category| (category, ())))?;
    Ret::one(if matches!(before_zero(locale.bytes()), b"" | b"C" | b"POSIX") {
        vm.word("C")
    } else {
        Value::NIL
    })
}

fn exit(_: &mut Vm, args: Args) -> Result<Ret> {
    let status = match args.get(1).tag() {
        Tag::True => 0,
        Tag::False => 1,
        _ => args.int_or(1, 0)? as i32,
    };
    Err(Halt::Exit { status, close: args.get(2).is_truthy() }.into())
}
