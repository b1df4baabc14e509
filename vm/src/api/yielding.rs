//! Rust functions that yield, and asynchronous functions on top of them.
//!
//! A function that yields is a series of steps, so no Rust frame waits inside a coroutine. An
//! asynchronous one yields a request to the asynchronous call that runs its coroutine.
//!
//! Invariant: a future is owned by that call and never by the VM, so dropping the call drops it.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use super::callback::YIELDING;
use super::state::Reach;
use super::{
    AnyUserData, Error, FromLuaMulti, Function, IntoLuaMulti, Lua, Methods, Result, Thread,
    ThreadStatus, UserData, Value, Values,
};

/// What a function that yields does next.
#[must_use = "a step does nothing until it is returned"]
pub struct Step(Values);

impl Step {
    /// It returns these results.
    pub fn finish(lua: &Lua, results: impl IntoLuaMulti) -> Result<Step> {
        Values::of((false, results), lua).map(Step)
    }

    /// It yields `values`. If its coroutine is resumed, `next` gets the values of that.
    pub fn suspend<A: FromLuaMulti>(
        lua: &Lua,
        values: impl IntoLuaMulti,
        next: impl FnOnce(&Lua, A) -> Result<Step> + 'static,
    ) -> Result<Step> {
        let next = Cell::new(Some(next));
        let next = lua.create_function(move |lua, resumed| {
            let next = next.take().ok_or(Error::Misuse("a step cannot run twice"))?;
            Ok(next(lua, resumed)?.0)
        });
        Values::of((next?, values), lua).map(Step)
    }
}

type Task = Pin<Box<dyn Future<Output = ()>>>;

/// What an asynchronous function yields: the way to start its future.
struct Request(Option<Box<dyn FnOnce(Lua) -> Task>>);

impl UserData for Request {
    fn register(_: &Methods<Request>) -> Result<()> {
        Ok(())
    }
}

impl Lua {
    /// A Lua function that may yield from the coroutine that calls it, any number of times.
    pub fn create_yielding_function<A: FromLuaMulti>(
        &self,
        function: impl Fn(&Lua, A) -> Result<Step> + 'static,
    ) -> Result<Function> {
        self.create(&YIELDING, Reach::Everything, move |lua, arguments| {
            Ok(function(lua, arguments)?.0)
        })
    }

    /// A Lua function that waits for a future. It needs no particular executor.
    ///
    /// It must be called under [`Function::call_async`], and not from a coroutine that the program
    /// has made. Otherwise it fails with [`Error::Misuse`].
    pub fn create_async_function<A, R, F>(
        &self,
        function: impl Fn(Lua, A) -> F + 'static,
    ) -> Result<Function>
    where
        A: FromLuaMulti + 'static,
        R: IntoLuaMulti + 'static,
        F: Future<Output = Result<R>> + 'static,
    {
        let function = Rc::new(function);
        self.create_yielding_function(move |lua, arguments: A| {
            if lua.with_all(|vm| lua.0.driven.get() != vm.thread.into())? {
                return Err(Error::Misuse("an asynchronous function needs an asynchronous call"));
            }
            let (function, outcome) = (Rc::clone(&function), Rc::new(Cell::new(None)));
            let sender = Rc::clone(&outcome);
            let start = move |lua| -> Task {
                Box::pin(async move { sender.set(Some(function(lua, arguments).await)) })
            };
            let request = lua.create_userdata(Request(Some(Box::new(start))))?;
            Step::suspend(lua, request, move |lua, ()| {
                let early = Error::Misuse("an asynchronous function was resumed before its end");
                Step::finish(lua, outcome.take().ok_or(early)??)
            })
        })
    }
}

/// Lets the executor run other tasks.
async fn give_way() {
    let mut has_waited = false;
    poll_fn(|context| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await
}

/// Resumes a coroutine as the one in which asynchronous functions may be called.
fn drive(lua: &Lua, thread: &Thread, arguments: Values) -> Result<Values> {
    struct Driving<'a>(&'a Lua, moonwake_heap::Value);

    impl Drop for Driving<'_> {
        fn drop(&mut self) {
            self.0.0.driven.set(self.1);
        }
    }

    let _driving = Driving(lua, lua.0.driven.replace(thread.0.object));
    thread.resume(arguments)
}

fn requested(yielded: &Values) -> Option<Box<dyn FnOnce(Lua) -> Task>> {
    let Some(Value::UserData(request)) = yielded.items.first() else { return None };
    AnyUserData::with_mut(request, |request: &mut Request| request.0.take()).ok()?
}

impl Function {
    /// Calls it in a coroutine of its own, where it may call asynchronous functions. A plain yield
    /// there lets the executor run other tasks.
    ///
    /// Dropping the future drops the one that the call waits for, and leaves the coroutine suspended.
    pub async fn call_async<R: FromLuaMulti>(&self, arguments: impl IntoLuaMulti) -> Result<R> {
        let lua = self.0.anchors.lua()?;
        let (thread, mut values) = (lua.create_thread(self)?, Values::of(arguments, &lua)?);
        loop {
            values = drive(&lua, &thread, values)?;
            if thread.status()? == ThreadStatus::Dead {
                return R::take_from(&mut values, &lua);
            }
            match requested(&std::mem::take(&mut values)) {
                Some(start) => start(Lua(Rc::clone(&lua.0))).await,
                None => give_way().await,
            }
        }
    }
}
