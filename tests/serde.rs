//! The feature `serde`.

use std::collections::BTreeMap;

use moonwake::serde::{Serde, from_value, to_value};
use moonwake::{Lua, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Dot,
    Circle(f64),
    Unknown(Option<u8>),
    Line(i32, Option<i32>),
    Box { width: u8 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Scene {
    name: String,
    initial: char,
    author: Option<String>,
    shapes: Vec<Shape>,
    layers: BTreeMap<i64, Vec<Option<bool>>>,
}

#[test]
fn a_value_goes_there_and_back() -> Result<()> {
    let lua = Lua::new();
    let scene = Scene {
        name: "night".into(),
        initial: 'é',
        author: None,
        shapes: vec![
            Shape::Dot,
            Shape::Circle(0.5),
            Shape::Unknown(None),
            Shape::Line(-1, None),
            Shape::Box { width: 3 },
        ],
        layers: BTreeMap::from([(1, vec![]), (2, vec![None, Some(false), None, Some(true)])]),
    };
    let look = lua.load("local s = ... return s.name, s.author, s.shapes[1], s.shapes[2].Circle, s.shapes[5].Box.width");
    let seen = look.call(Serde(&scene));
    assert_eq!(seen, Ok((String::from("night"), None::<String>, String::from("Dot"), 0.5, 3)));
    assert_eq!(from_value(to_value(&lua, &scene)?), Ok(scene));
    Ok(())
}

#[test]
fn a_programs_tables_are_read_as_it_means_them() -> Result<()> {
    let lua = Lua::new();
    let read = |code: &str| lua.load(code).eval::<Serde<Shape>>().map(|shape| shape.0);
    assert_eq!(read("{ Box = { width = 6 / 2, ignored = print } }"), Ok(Shape::Box { width: 3 }));
    assert_eq!(read("{ Circle = 2 }"), Ok(Shape::Circle(2.0)));
    let any: serde_json::Value =
        from_value(lua.load("{ list = { 1, 'two' }, empty = {} }").eval()?)?;
    assert_eq!(any, serde_json::json!({ "list": [1, "two"], "empty": {} }));
    Ok(())
}

#[test]
fn what_does_not_fit_is_an_error() {
    let lua = Lua::new();
    let problem = |code: &str| lua.load(code).eval::<Serde<Vec<Shape>>>().unwrap_err().to_string();
    assert!(problem("{ { Box = { width = 300 } } }").contains("expected u8"));
    assert!(problem("{ { Box = {} } }").contains("missing field `width`"));
    assert!(problem("{ { Circle = print } }").contains("invalid type: function"));
    assert!(problem("{ {} }").contains("exactly one key"));
    assert!(problem("{ [1 << 40] = 'Dot' }").contains("expected a sequence"));
    let cycle = lua.load("local t = {} t[1] = t return t").eval::<Serde<serde_json::Value>>();
    assert!(cycle.unwrap_err().to_string().contains("form a cycle"));
    assert!(to_value(&lua, &u64::MAX).unwrap_err().to_string().contains("out of range"));
}
