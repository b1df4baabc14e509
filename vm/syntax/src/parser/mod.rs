//! Parses a chunk by recursive descent, resolving names and jumps on the way.
//!
//! Invariant: every recursion passes through [`Parser::descend`], which bounds it. Errors are found
//! in the reference's order, so a chunk with several gets the same message.

mod constructor;
mod expression;
mod scope;
mod statement;
mod stub;

use crate::ast::{BodyId, Chunk, Expr, ExprId, ExprKind, List, Literal, Tree};
use crate::budget::Budget;
use crate::lexer::{Lexeme, Lexer, Result};
use crate::symbols::Symbol;
use crate::token::Token;
use crate::{Excerpt, Nested, SyntaxError};
use constructor::Packing;
use scope::Scopes;
use stub::Stubs;

const MAX_DEPTH: u32 = 200;
/// Lists start with room for a source of up to this size, to save them some growing.
const TYPICAL_SOURCE: usize = 16 << 10;
const TYPICAL_NODES: usize = 1 << 10;

struct Parser<'a, 'b> {
    budget: &'b mut Budget<'a>,
    lexer: Lexer<'a>,
    lookahead: Option<Lexeme>,
    /// The line of the token before the current one.
    last_line: u32,
    depth: u32,
    tree: Tree,
    scopes: Scopes,
    /// The items of the lists that are being parsed.
    open_lists: Vec<ExprId>,
    env: Symbol,
    packing: Packing,
    stubs: Stubs,
}

/// If it fails for its budget, so does the next check of that.
pub fn parse<'a>(
    source: &'a [u8],
    excerpt: Option<&Excerpt<'a>>,
    nested: Nested,
    budget: &mut Budget<'a>,
) -> Result<Chunk<'a>> {
    // One token, or the message that quotes it, may be as long as the source.
    let start = excerpt.map_or(0, |excerpt| source.len().min(excerpt.origin.text.start as usize));
    let size = source.len() - start;
    budget.spend(size);
    budget.check().map_err(|_| Lexer::new(source).error(""))?;
    let (line, nodes) = (excerpt.map_or(1, |e| e.origin.line), size.min(TYPICAL_SOURCE) / 4 + 8);
    let symbols = nodes / 8 + 12;
    let mut lexer = Lexer::at(source, start, line, symbols);
    lexer.scan()?;
    let mut parser = Parser {
        budget,
        env: lexer.symbols.intern(b"_ENV"),
        lexer,
        lookahead: None,
        last_line: 1,
        depth: 0,
        tree: Tree {
            exprs: Vec::with_capacity(nodes.min(TYPICAL_NODES)),
            lists: Vec::with_capacity(nodes.min(TYPICAL_NODES) / 2),
            vars: Vec::with_capacity(nodes / 16 + 4),
            ..Tree::default()
        },
        packing: if excerpt.is_some() { Packing::None } else { Packing::for_source(size) },
        scopes: Scopes::with_room_for(symbols),
        open_lists: Vec::new(),
        stubs: Stubs::new(nested, size),
    };
    let main = match excerpt {
        Some(excerpt) => parser.excerpt(excerpt)?,
        None => parser.main_function()?,
    };
    Ok(Chunk { tree: parser.tree, symbols: parser.lexer.symbols, main })
}

impl<'a> Parser<'a, '_> {
    const NODE_BYTES: usize = size_of::<Expr>() + size_of::<ExprId>();

    fn main_function(&mut self) -> Result<BodyId> {
        self.open_main();
        let start = self.function_start();
        let stats = self.statements()?;
        self.expect_end()?;
        self.close_function(stats, start)
    }

    fn excerpt(&mut self, excerpt: &Excerpt<'a>) -> Result<BodyId> {
        self.declare_surroundings(excerpt);
        self.function(excerpt.origin.is_method, excerpt.first_line)?;
        // A function ends after those in it.
        self.expect_end().and(Ok(BodyId(self.tree.bodies.len() as u32 - 1)))
    }

    fn expect_end(&self) -> Result<()> {
        if self.token() == Token::Eof { Ok(()) } else { Err(self.expected(Token::Eof)) }
    }

    fn token(&self) -> Token {
        self.lexer.current.token
    }

    #[inline(never)]
    fn advance(&mut self) -> Result<()> {
        self.last_line = self.lexer.line;
        match self.lookahead {
            Some(lexeme) => (self.lexer.current, self.lookahead) = (lexeme, None),
            None => self.lexer.scan()?,
        }
        self.budget.spend_for_good(self.lexer.symbols.take_growth());
        self.budget.check().map_err(|_| self.lexer.error(""))
    }

    fn peek(&mut self) -> Result<Token> {
        let (current, last_line) = (self.lexer.current, self.last_line);
        self.advance()?;
        self.last_line = last_line;
        Ok(self.lookahead.insert(std::mem::replace(&mut self.lexer.current, current)).token)
    }

    #[inline]
    fn eat(&mut self, token: Token) -> Result<bool> {
        let found = self.token() == token;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    #[inline]
    fn expect(&mut self, token: Token) -> Result<()> {
        if self.eat(token)? { Ok(()) } else { Err(self.expected(token)) }
    }

    /// Expects the token that closes an `opener` on `line`.
    #[inline]
    fn expect_closing(&mut self, token: Token, opener: Token, line: u32) -> Result<()> {
        if self.eat(token)? { Ok(()) } else { Err(self.unclosed(token, opener, line)) }
    }

    #[cold]
    fn unclosed(&self, token: Token, opener: Token, line: u32) -> Box<SyntaxError> {
        if line == self.lexer.line {
            return self.expected(token);
        }
        let (token, opener) = (token.quoted(), opener.quoted());
        self.error(&format!("{token} expected (to close {opener} at line {line})"))
    }

    #[inline(always)]
    fn name(&mut self) -> Result<Symbol> {
        let (Token::Name, Literal::Str(name)) = (self.token(), self.lexer.current.value) else {
            return Err(self.expected(Token::Name));
        };
        self.advance()?;
        Ok(name)
    }

    fn error(&self, message: &str) -> Box<SyntaxError> {
        self.lexer.error_near(message, self.lexer.current)
    }

    #[cold]
    fn expected(&self, token: Token) -> Box<SyntaxError> {
        self.error(&format!("{} expected", token.quoted()))
    }

    /// Enters a level of nesting. The caller restores `depth`.
    fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth < MAX_DEPTH { Ok(()) } else { Err(self.lexer.error("C stack overflow")) }
    }

    #[inline(always)]
    fn node_at(&mut self, kind: ExprKind, line: u32) -> ExprId {
        self.budget.spend(Self::NODE_BYTES);
        self.tree.exprs.push(Expr { kind, line, blame: self.lexer.current.start });
        ExprId(self.tree.exprs.len() as u32 - 1)
    }

    #[inline(always)]
    fn node(&mut self, kind: ExprKind) -> ExprId {
        self.node_at(kind, self.last_line)
    }

    /// Notes that the value of `expr` is needed here. The reference loads a variable or a field
    /// only at this point, and line hooks and error messages show it.
    fn settle(&mut self, expr: ExprId) {
        use ExprKind::{Const, Index, Local, Upvalue};
        let expr = &mut self.tree[expr];
        expr.blame = self.lexer.current.start;
        if matches!(expr.kind, Const(_) | Local(_) | Upvalue(_) | Index { .. }) {
            expr.line = self.last_line;
        }
    }

    /// Makes a list of the items of `open_lists` from `mark` on.
    fn close_list(&mut self, mark: usize) -> List {
        let start = self.tree.lists.len() as u32;
        self.open_lists[mark..].iter().for_each(|&item| self.tree.lists.push(item));
        self.open_lists.truncate(mark);
        List { start, len: self.tree.lists.len() as u32 - start }
    }

    fn list_of(&mut self, expr: ExprId) -> List {
        self.tree.lists.push(expr);
        List { start: self.tree.lists.len() as u32 - 1, len: 1 }
    }
}
