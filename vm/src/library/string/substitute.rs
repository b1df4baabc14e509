//! `string.gsub`. Where the replacement needs Lua, the body drives the same job step by step.

use std::rc::Rc;

use moonwake_heap::{Event, Gc, Str, Value};

use super::matching::{Capture, Match};
use crate::error::{Error, Result};
use crate::library::buffer::Buffer;
use crate::native::{Args, Ret};
use crate::pattern::Pattern;
use crate::text::Digits;
use crate::vm::Vm;

/// A substitution in progress. Each method is given the same subject.
struct Job {
    pattern: Rc<Pattern>,
    found: Match,
    count: i64,
    limit: i64,
    result: Buffer,
    /// How much of the subject the result accounts for.
    copied: usize,
    is_changed: bool,
}

/// The subject, the pattern, and the most matches to replace.
#[inline]
fn arguments(vm: &mut Vm, args: Args) -> Result<(Gc<Str>, Rc<Pattern>, i64)> {
    let (subject, text) = (args.string(vm, 1)?, args.string(vm, 2)?);
    let limit = args.int_or(4, i64::MAX)?;
    Ok((subject, vm.library.patterns.get(&vm.heap, text, true)?, limit))
}

impl Job {
    /// It cannot fail, so that a job, which is large, is made in its place.
    #[inline(always)]
    fn new(vm: &mut Vm, pattern: Rc<Pattern>, limit: i64) -> Job {
        let limit = if pattern.is_anchored { limit.min(1) } else { limit };
        let result = Buffer::take(vm);
        Job {
            pattern,
            found: Match::default(),
            count: 0,
            limit,
            result,
            copied: 0,
            is_changed: false,
        }
    }

    #[inline]
    fn advance(&mut self, vm: &Vm, subject: &[u8]) -> Result<bool> {
        let at = self.found.whole.end;
        let has_next = self.count < self.limit
            && self.found.search(vm, &self.pattern, subject, at, (self.count > 0).then_some(at))?;
        self.count += i64::from(has_next);
        Ok(has_next)
    }

    /// Two captures are common, and both come with their match. That spares the body a call.
    #[inline]
    fn second_capture(&self, vm: &mut Vm, subject: Gc<Str>) -> Result<Option<Value>> {
        let is_plain = self.pattern.captures == 2 && self.pattern.unfinished == 0;
        is_plain.then(|| self.found.value(vm, &self.pattern, subject, 1)).transpose()
    }

    /// Brings the result up to the match, which whatever is added next replaces.
    #[inline]
    fn drop_match(&mut self, subject: &[u8]) -> Result<()> {
        self.result.add(&subject[self.copied..self.found.whole.start])?;
        (self.copied, self.is_changed) = (self.found.whole.end, true);
        Ok(())
    }

    #[inline]
    fn replace_by_value(&mut self, subject: &[u8], value: Value) -> Result<()> {
        if !value.is_truthy() {
            return Ok(());
        }
        self.drop_match(subject)?;
        let kind = || format!("invalid replacement value (a {})", value.type_name());
        match value.as_str() {
            Some(text) => self.result.add(text.bytes())?,
            None => {
                self.result
                    .add(Digits::of(value).ok_or_else(|| Error::library(kind()))?.bytes())?;
            }
        }
        Ok(())
    }

    fn replace_by_template(&mut self, subject: &[u8], mut template: &[u8]) -> Result<()> {
        self.drop_match(subject)?;
        while let Some(escape) = template.iter().position(|&byte| byte == b'%') {
            self.result.add(&template[..escape])?;
            match template.get(escape + 1) {
                Some(b'%') => self.result.push(b'%')?,
                Some(b'0') => self.result.add(&subject[self.found.whole.clone()])?,
                Some(digit @ b'1'..=b'9') => self.add_capture(subject, (digit - b'1').into())?,
                _ => return Err(Error::library("invalid use of '%' in replacement string")),
            }
            template = &template[escape + 2..];
        }
        self.result.add(template)?;
        Ok(())
    }

    fn add_capture(&mut self, subject: &[u8], index: usize) -> Result<()> {
        if index >= self.pattern.captures.max(1) {
            return Err(Error::library(format!("invalid capture index %{}", index + 1)));
        }
        match self.found.capture(&self.pattern, subject, index)? {
            Capture::Text(text) => self.result.add(text)?,
            Capture::Position(position) => self.result.add(Digits::of_int(position).bytes())?,
        }
        Ok(())
    }

    #[inline]
    fn finish(&mut self, vm: &mut Vm, subject: Gc<Str>) -> Result<Ret> {
        let mut result = std::mem::replace(&mut self.result, Buffer::take(vm));
        let text = if self.is_changed {
            result.add(&subject.bytes()[self.copied..])?;
            result.finish(vm)?
        } else {
            result.release(vm);
            subject.into()
        };
        vm.return_all([text, self.count.into()])
    }
}

pub fn calls_back(_: &Vm, args: Args) -> bool {
    let replacement = args.get(3);
    replacement.is_function() || replacement.as_table().is_some_and(|t| !t.lacks(Event::Index))
}

pub fn gsub(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (subject, pattern, limit) = arguments(vm, args)?;
    let mut job = Job::new(vm, pattern, limit);
    if let Some(table) = args.get(3).as_table() {
        while job.advance(vm, subject.bytes())? {
            let key = job.found.value(vm, &job.pattern, subject, 0)?;
            job.replace_by_value(subject.bytes(), table.raw_get(key))?;
        }
    } else {
        let template =
            args.string(vm, 3).map_err(|_| args.type_error(3, "string/function/table"))?;
        while job.advance(vm, subject.bytes())? {
            vm.spend(template.len() as u64)?;
            job.replace_by_template(subject.bytes(), template.bytes())?;
        }
    }
    job.finish(vm, subject)
}

/// Takes `gsub`'s arguments. Returns a job at its first match, the first capture, the second if that
/// comes along, and whether there are several. Without a match, returns nil and the subject.
pub fn start(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (subject, pattern, limit) = arguments(vm, args)?;
    let mut job = Job::new(vm, pattern, limit);
    if !job.advance(vm, subject.bytes())? {
        job.result.release(vm);
        return vm.return_all([Value::NIL, subject.into()]);
    }
    let capture = job.found.value(vm, &job.pattern, subject, 0)?;
    let second = job.second_capture(vm, subject)?.unwrap_or(Value::NIL);
    let has_many = job.pattern.captures > 1;
    let idle = std::mem::take(&mut vm.library.roots.idle_job);
    let holder = match idle.userdata().and_then(|holder| holder.borrow_mut::<Job>()) {
        Some(mut place) => {
            *place = job;
            idle
        }
        None => vm.heap.new_userdata(job, None).into(),
    };
    vm.return_all([holder, capture, second, has_many.into()])
}

/// Runs a helper whose arguments start with a job and its subject.
#[inline]
fn resume(
    vm: &mut Vm,
    args: Args,
    work: impl FnOnce(&mut Vm, &mut Job, Gc<Str>) -> Result<Ret>,
) -> Result<Ret> {
    let subject = args.string(vm, 2)?;
    let holder = args.get(1);
    let job = holder.userdata().and_then(|holder| holder.borrow_mut::<Job>());
    work(vm, &mut job.expect("the body passes what `start` made"), subject)
}

/// Replaces the present match by argument 3, and returns the first capture of the next, and perhaps
/// false and the second. After the last, returns the two results of `gsub`.
pub fn step(vm: &mut Vm, args: Args) -> Result<Ret> {
    resume(vm, args, |vm, job, subject| {
        job.replace_by_value(subject.bytes(), args.get(3))?;
        vm.heap.notice_growth();
        match job.advance(vm, subject.bytes())? {
            true => {
                let first = job.found.value(vm, &job.pattern, subject, 0)?;
                match job.second_capture(vm, subject)? {
                    Some(second) => vm.return_all([first, Value::FALSE, second]),
                    None => Ret::one(first),
                }
            }
            false => {
                vm.library.roots.idle_job = args.get(1);
                job.finish(vm, subject)
            }
        }
    })
}

pub fn captures(vm: &mut Vm, args: Args) -> Result<Ret> {
    resume(vm, args, |vm, job, subject| job.found.return_captures(vm, &job.pattern, subject))
}
