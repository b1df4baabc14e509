//! A host with scripted rules: `cargo run --release --example embedding`.
//!
//! It shows a sandbox with limits, a Rust type with methods, a pure function in a hot loop, a
//! coroutine driven from Rust, and a script that is stopped without harm to the VM.

use std::time::Duration;

use moonwake::{Error, Function, Limit, Lua, Methods, Options, Result, ThreadStatus, UserData};

struct Account {
    balance: i64,
}

impl UserData for Account {
    fn name() -> &'static str {
        "Account"
    }

    fn register(methods: &Methods<Self>) -> Result<()> {
        methods.add_leaf_method("balance", |_, account, ()| Ok(account.balance))?;
        methods.add_leaf_method("add", |_, account, cents: i64| {
            let balance = account.balance.checked_add(cents).filter(|&balance| balance >= 0);
            account.balance = balance.ok_or(Error::runtime("the balance would be out of range"))?;
            Ok(())
        })
    }
}

const RULES: &str = r#"
function save(account, years)
  for year = 1, years do
    for day = 1, 365 do account:add(500 + daily_interest(account:balance())) end
    coroutine.yield(year, account:balance())
  end
end

function misbehave()
  while true do pcall(function() while true do end end) end
end
"#;

fn main() -> Result<()> {
    let mut options = Options::default();
    options.sandbox = true;
    let lua = Lua::with_options(options);
    lua.set_memory_limit(Some(16 << 20))?;
    lua.set_timeout(Some(Duration::from_secs(10)))?;
    lua.set_fuel(Some(10_000_000))?;

    let globals = lua.globals();
    globals.set("daily_interest", lua.create_pure_function(|cents: i64| Ok(cents / 10_000))?)?;
    lua.load(RULES).name("rules").exec()?;

    let account = lua.create_userdata(Account { balance: 0 })?;
    let saving = lua.create_thread(&globals.get("save")?)?;
    while let (Some::<u32>(year), Some::<i64>(cents)) = saving.resume((&account, 3))? {
        println!("after year {year}: {cents} cents");
    }
    assert_eq!(saving.status()?, ThreadStatus::Dead);

    let overdraft = lua.load("(...):add(-1e9)").name("overdraft").call::<()>(&account);
    println!("{}", overdraft.expect_err("the account does not hold that much"));

    let outcome = globals.get::<Function>("misbehave")?.call::<()>(());
    assert_eq!(outcome, Err(Error::Limit(Limit::Fuel)));
    lua.set_fuel(Some(1000))?;
    let cents: i64 = lua.load("return (...):balance()").call(&account)?;
    println!("a runaway script was stopped, and the account still has {cents} cents");
    Ok(())
}

#[test]
fn it_runs() {
    assert_eq!(main(), Ok(()));
}
