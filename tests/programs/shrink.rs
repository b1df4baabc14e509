//! Makes a failing program smaller, by leaving out statements and hoisting the parts of forms.

use crate::generate::Node;

impl Node {
    fn parts(&self) -> &[Node] {
        match self {
            Node::Text(_) => &[],
            Node::Form { parts, .. } => parts,
        }
    }

    fn at(&mut self, path: &[usize]) -> Option<&mut Node> {
        match (self, path) {
            (node, []) => Some(node),
            (Node::Form { parts, .. }, [first, rest @ ..]) => parts.get_mut(*first)?.at(rest),
            (Node::Text(_), _) => None,
        }
    }

    /// The outermost forms of a kind below this node.
    fn inner(&self, wanted: &str) -> Vec<Node> {
        let nearest = |part: &Node| match part {
            Node::Form { kind, .. } if *kind == wanted => vec![part.clone()],
            _ => part.inner(wanted),
        };
        self.parts().iter().flat_map(nearest).collect()
    }

    /// What might stand in its place.
    fn simpler(&self) -> Vec<Node> {
        let Node::Form { kind, .. } = *self else { return Vec::new() };
        let (text, inner) = (|text: &str| Node::Text(text.into()), self.inner(kind));
        match kind {
            "statement" if !inner.is_empty() => {
                vec![text(""), Node::Form { kind: "block", parts: inner }]
            }
            "statement" | "declaration" => vec![text("")],
            "int" | "number" | "any" | "values" | "key" => [vec![text("1")], inner].concat(),
            "test" => [vec![text("true"), text("false")], inner].concat(),
            _ => inner,
        }
    }
}

/// Simplifies the node at `path` and those below it, and tells whether anything changed.
fn simplify(program: &mut Node, path: &mut Vec<usize>, fails: &impl Fn(&Node) -> bool) -> bool {
    let mut has_changed = false;
    for simpler in program.at(path).unwrap().simpler() {
        let original = std::mem::replace(program.at(path).unwrap(), simpler);
        has_changed = fails(program);
        if has_changed {
            break;
        }
        *program.at(path).unwrap() = original;
    }
    // Later statements go first, since they are what keeps a declaration alive.
    for part in (0..program.at(path).unwrap().parts().len()).rev() {
        path.push(part);
        has_changed |= simplify(program, path, fails);
        path.pop();
    }
    has_changed
}

pub fn shrink(mut program: Node, fails: impl Fn(&Node) -> bool) -> Node {
    while simplify(&mut program, &mut Vec::new(), &fails) {}
    program
}
