//! Grows a program from a seed and the forms in `grammar.txt`.
//!
//! Invariant: a node can give way to any other of its kind, and a statement can be left out, and the
//! program still ends. That is all that shrinking needs.

use std::collections::HashMap;
use std::sync::LazyLock;

/// The variables that every program has, so that there is one of each kind to choose.
const START: [(&str, &str); 16] = [
    ("int", "7"),
    ("index", "2"),
    ("number", "0.5"),
    ("text", "'t'"),
    ("any", "nil"),
    ("object", "{ x = 1, y = 2.5 }"),
    ("instance", "new(3, 4, A)"),
    ("list", "{ 1, 2, 3 }"),
    ("sparse", "{ 1.5, 2.5 }"),
    ("function", "function(n, o) return n + o.x end"),
    ("maker", "function(n, o) return { x = o.y, y = n } end"),
    ("generator", "coroutine.wrap(function(n) while true do n = coroutine.yield(num(n)) end end)"),
    ("objects", "OBJECTS"),
    ("functions", "FUNCTIONS"),
    ("lists", "LISTS"),
    ("anys", "ANYS"),
];

/// The kinds whose variables hold something worth printing. The first three are scalars.
const PRINTED: [&str; 8] = ["int", "number", "text", "any", "object", "instance", "list", "sparse"];

#[derive(Default)]
struct Forms {
    leaves: Vec<&'static str>,
    all: Vec<&'static str>,
}

static GRAMMAR: LazyLock<HashMap<&str, Forms>> = LazyLock::new(|| {
    let (mut grammar, mut kind) = (HashMap::<_, Forms>::new(), "");
    for line in include_str!("grammar.txt").lines() {
        if let Some(heading) = line.strip_prefix('[') {
            kind = heading.trim_end_matches(']');
        } else if !line.is_empty() && !line.starts_with('#') {
            let (forms, leaf) = (grammar.entry(kind).or_default(), line.strip_prefix("* "));
            forms.leaves.extend(leaf);
            forms.all.push(leaf.unwrap_or(line));
        }
    }
    grammar
});

/// A piece of a program.
#[derive(Clone)]
pub enum Node {
    Text(String),
    Form { kind: &'static str, parts: Vec<Node> },
}

impl Node {
    pub fn is_statement(&self) -> bool {
        matches!(self, Node::Form { kind: "statement" | "declaration", .. })
    }

    /// Its Lua source, with each statement on a line of its own.
    pub fn source(&self) -> String {
        match self {
            Node::Text(text) => text.clone(),
            Node::Form { parts, .. } => {
                let text: String = parts.iter().map(Node::source).collect();
                if self.is_statement() {
                    format!("\n{};\n", text.trim_matches(['\n', ';']))
                } else {
                    text
                }
            }
        }
    }
}

struct Generator {
    state: u64,
    /// The kinds and names of the variables in scope.
    scope: Vec<(&'static str, String)>,
    names: usize,
    /// How many more statements may have blocks of their own.
    budget: usize,
    /// A program uses only some of the forms, so that those meet more often.
    taste: u64,
}

fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// The program of a seed, without the prelude.
pub fn generate(seed: u64) -> Node {
    let (scope, taste) = (vec![("now", "at".to_owned())], mix(!seed));
    let mut generator = Generator { state: mix(seed), scope, names: 0, budget: 4, taste };
    let mut parts = Vec::new();
    for kind in ["schedules", "schedules", "program"] {
        parts.extend([generator.node(kind, 2), Node::Text("\n".into())]);
    }
    Node::Form { kind: "chunk", parts }
}

impl Generator {
    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        (mix(self.state) % bound as u64) as usize
    }

    fn name(&mut self, kind: &str) -> String {
        self.names += 1;
        format!("{kind}{}", self.names)
    }

    /// Prefers the variables that were declared last.
    fn variable(&mut self, kind: &str) -> String {
        let count = self.scope.iter().filter(|entry| entry.0 == kind).count();
        let is_innermost = matches!(kind, "now" | "recursion");
        let back = if is_innermost { 0 } else { self.below(count).min(self.below(count)) };
        self.scope.iter().rev().filter(|entry| entry.0 == kind).nth(back).unwrap().1.clone()
    }

    fn choose(&mut self, kind: &str, is_leaf: bool) -> &'static str {
        let forms = GRAMMAR.get(kind).unwrap_or_else(|| panic!("the grammar lacks [{kind}]"));
        let forms = if is_leaf { &forms.leaves } else { &forms.all };
        loop {
            let form = forms[self.below(forms.len())];
            let hash = form.bytes().fold(self.taste, |hash, byte| mix(hash ^ u64::from(byte)));
            if hash.is_multiple_of(2) || self.below(8) == 0 {
                return form;
            }
        }
    }

    fn node(&mut self, kind: &'static str, depth: usize) -> Node {
        let is_statement = matches!(kind, "statement" | "declaration");
        let is_leaf = if is_statement { self.budget == 0 } else { depth == 0 };
        let form = self.choose(kind, is_leaf);
        self.budget = self.budget.saturating_sub(form.contains("<block>").into());
        let depth = if is_statement { 2 + self.below(3) } else { depth.saturating_sub(1) };
        Node::Form { kind, parts: self.expand(form, depth) }
    }

    fn several(&mut self, kind: &'static str, least: usize, most: usize) -> Vec<Node> {
        (0..least + self.below(most - least + 1)).map(|_| self.node(kind, 0)).collect()
    }

    fn expand(&mut self, form: &'static str, depth: usize) -> Vec<Node> {
        let (mut parts, mut declared, mut lasting) = (Vec::new(), Vec::new(), Vec::new());
        // The size of the scope before the form's first block.
        let mut outer = None;
        let mut rest = form;
        while let Some((before, hole, after)) = next_hole(rest) {
            parts.push(Node::Text(before.into()));
            rest = after;
            match hole.split_at(1) {
                ("$", kind) => parts.push(Node::Text(self.variable(kind))),
                (mark @ ("+" | "="), kind) => {
                    let name = self.name(kind);
                    parts.push(Node::Text(name.clone()));
                    if mark == "+" { &mut declared } else { &mut lasting }.push((kind, name));
                }
                ("1", _) => parts.push(Node::Text(declared[0].1.clone())),
                ("2", _) => parts.push(Node::Text(declared[1].1.clone())),
                _ if hole == "block" => {
                    outer.get_or_insert(self.scope.len());
                    self.scope.extend(declared.iter().cloned());
                    let is_main = declared.iter().any(|entry| entry.0 == "now");
                    self.budget += usize::from(is_main) * 2;
                    let (least, most) = if is_main { (3, 10) } else { (1, 3) };
                    parts.extend(self.several("statement", least, most));
                }
                _ if hole == "out" => self.scope.truncate(outer.unwrap_or(usize::MAX)),
                _ if hole == "declarations" => parts.extend(self.several("declaration", 1, 4)),
                _ if hole == "start" => {
                    for (kind, value) in START {
                        let name = self.name(kind);
                        let text = Node::Text(format!("local {name} = {value}"));
                        parts.push(Node::Form { kind: "declaration", parts: vec![text] });
                        self.scope.push((kind, name));
                    }
                }
                _ if hole == "all" || hole == "scalars" => {
                    let kinds = if hole == "all" { &PRINTED[..] } else { &PRINTED[..3] };
                    let printed = self.scope.iter().filter(|entry| kinds.contains(&entry.0));
                    let notes = printed.rev().take(12).map(|(_, name)| format!("note({name})"));
                    let form =
                        |note| Node::Form { kind: "statement", parts: vec![Node::Text(note)] };
                    parts.extend(notes.map(form));
                }
                _ => parts.push(self.node(hole, depth)),
            }
        }
        parts.push(Node::Text(rest.into()));
        self.scope.truncate(outer.unwrap_or(usize::MAX));
        self.scope.extend(lasting);
        parts
    }
}

/// The text before the first hole of a form, the hole, and the text after it.
fn next_hole(form: &str) -> Option<(&str, &str, &str)> {
    form.match_indices('<').find_map(|(start, _)| {
        let (hole, after) = form[start + 1..].split_once('>')?;
        let name = hole.trim_start_matches(['$', '+', '=']);
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        (is_name && !name.is_empty() && hole != "close").then_some((&form[..start], hole, after))
    })
}
