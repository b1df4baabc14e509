//! Splits a text trace into tokens, and steps through them.
//!
//! Invariant: the last token is `End`, and the cursor never passes it. A line break is a token
//! only outside brackets, so a long list may be wrapped.

use super::ParseError;

/// A distance in bytes from the start of the text.
pub(super) type Offset = usize;
pub(super) type Parsed<T> = Result<T, ParseError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Token<'a> {
    /// A name, which may have dots, or a number with its sign.
    Word(&'a str),
    /// What is between double quotes, with its escapes.
    Quoted(&'a str),
    Symbol(char),
    Arrow,
    Newline,
    End,
}

pub(super) struct Tokens<'a> {
    text: &'a str,
    tokens: Vec<(Token<'a>, Offset)>,
    next: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Parsed<Self> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let mut this = Tokens { text, tokens: Vec::new(), next: 0 };
        if let Some(at) = text.find('\r').filter(|_| !text.contains('\n')) {
            return Err(this.error_at(at, "lines must end with LF or CRLF, not CR alone"));
        }
        let mut open = Vec::new();
        let mut at = 0;
        while let Some(first) = text[at..].chars().next() {
            let rest = &text[at..];
            let mut length = first.len_utf8();
            let token = match first {
                '\n' if open.is_empty() => Some(Token::Newline),
                '#' => {
                    length = rest.find('\n').unwrap_or(rest.len());
                    None
                }
                '"' => {
                    length = quoted_length(rest)
                        .ok_or_else(|| this.error_at(at, "this quote is never closed"))?;
                    Some(Token::Quoted(&rest[1..length - 1]))
                }
                '-' if rest.starts_with("->") => {
                    length = 2;
                    Some(Token::Arrow)
                }
                '(' | '[' | '{' => {
                    open.push(at);
                    Some(Token::Symbol(first))
                }
                ')' | ']' | '}' => {
                    open.pop();
                    Some(Token::Symbol(first))
                }
                ',' | ';' | ':' | '=' | '@' | '&' | '~' | '|' | '!' => Some(Token::Symbol(first)),
                '-' | '_' | '0'..='9' | 'a'..='z' | 'A'..='Z' => {
                    length = word_length(rest.as_bytes());
                    Some(Token::Word(&rest[..length]))
                }
                _ if first.is_whitespace() => None,
                _ => return Err(this.error_at(at, format!("unexpected character {first:?}"))),
            };
            this.tokens.extend(token.map(|token| (token, at)));
            at += length;
        }
        if let Some(&bracket) = open.first() {
            return Err(this.error_at(bracket, "this bracket is never closed"));
        }
        this.tokens.push((Token::End, at));
        Ok(this)
    }

    pub fn peek(&self) -> Token<'a> {
        self.tokens[self.next].0
    }

    pub fn peek_second(&self) -> Token<'a> {
        self.tokens.get(self.next + 1).map_or(Token::End, |token| token.0)
    }

    pub fn offset(&self) -> Offset {
        self.tokens[self.next].1
    }

    pub fn advance(&mut self) {
        self.next = (self.next + 1).min(self.tokens.len() - 1);
    }

    pub fn eat(&mut self, token: Token) -> bool {
        let found = self.peek() == token;
        if found {
            self.advance();
        }
        found
    }

    pub fn eat_symbol(&mut self, symbol: char) -> bool {
        self.eat(Token::Symbol(symbol))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.eat(Token::Word(word))
    }

    pub fn symbol(&mut self, symbol: char) -> Parsed<()> {
        if self.eat_symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    /// Takes a word that `read` understands, and otherwise says that `what` was expected.
    pub fn word_as<T>(&mut self, what: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Parsed<T> {
        let Token::Word(word) = self.peek() else { return Err(self.expected(what)) };
        let value = read(word).ok_or_else(|| self.expected(what))?;
        self.advance();
        Ok(value)
    }

    /// Takes identifiers joined by dots.
    pub fn path(&mut self, what: &str) -> Parsed<&'a str> {
        self.word_as(what, |word| word.split('.').all(is_identifier).then_some(word))
    }

    pub fn identifier(&mut self, what: &str) -> Parsed<&'a str> {
        self.word_as(what, |word| is_identifier(word).then_some(word))
    }

    /// After an item of a list: whether another follows, or else `close`, which is taken.
    pub fn list_goes_on(&mut self, close: char) -> Parsed<bool> {
        let comma = self.eat_symbol(',');
        match self.eat_symbol(close) {
            true => Ok(false),
            false if comma => Ok(true),
            false => Err(self.expected(&format!("`,` or `{close}`"))),
        }
    }

    /// The words that `=` follows, from here to the end of the enclosing brackets.
    pub fn assigned_in_brackets(&self) -> Vec<(&'a str, Offset)> {
        let mut assigned = Vec::new();
        let mut depth = 0;
        for pair in self.tokens[self.next..].windows(2) {
            match (pair[0].0, pair[1].0) {
                (Token::Symbol('(' | '[' | '{'), _) => depth += 1,
                (Token::Symbol(')' | ']' | '}'), _) if depth == 0 => break,
                (Token::Symbol(')' | ']' | '}'), _) => depth -= 1,
                (Token::Word(word), Token::Symbol('=')) => assigned.push((word, pair[0].1)),
                _ => {}
            }
        }
        assigned
    }

    pub fn skip_blank_lines(&mut self) {
        while self.eat(Token::Newline) {}
    }

    pub fn end_of_line(&mut self) -> Parsed<()> {
        if !matches!(self.peek(), Token::Newline | Token::End) {
            return Err(self.expected("the end of the line"));
        }
        self.skip_blank_lines();
        Ok(())
    }

    pub fn expected(&self, what: &str) -> ParseError {
        let found = match self.peek() {
            Token::Word(word) => format!("`{word:.60}`"),
            Token::Quoted(_) => "quoted text".into(),
            Token::Symbol(symbol) => format!("`{symbol}`"),
            Token::Arrow => "`->`".into(),
            Token::Newline => "the end of the line".into(),
            Token::End => "the end of the text".into(),
        };
        self.error_at(self.offset(), format!("expected {what}, found {found}"))
    }

    pub fn error_at(&self, offset: Offset, cause: impl Into<String>) -> ParseError {
        let before = &self.text[..offset];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        ParseError {
            line: before.matches('\n').count() + 1,
            column: before[line_start..].chars().count() + 1,
            cause: cause.into(),
        }
    }
}

pub(super) fn is_identifier(word: &str) -> bool {
    word.starts_with(|c: char| !c.is_ascii_digit())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn word_length(text: &[u8]) -> usize {
    let is_number = matches!(text[0], b'-' | b'0'..=b'9');
    let goes_on = |pair: &[u8]| match pair[1] {
        b'-' | b'+' => is_number && matches!(pair[0], b'e' | b'E'),
        byte => byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.'),
    };
    1 + text.windows(2).take_while(|pair| goes_on(pair)).count()
}

/// The length of the quoted text that `text` starts with, quotes included.
fn quoted_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1).take_while(|&(_, byte)| byte != b'\n');
    loop {
        match bytes.next()? {
            (index, b'"') => return Some(index + 1),
            (_, b'\\') => _ = bytes.next()?,
            _ => {}
        }
    }
}

/// Undoes the escapes of [`quote`].
pub(super) fn unquote(text: &str) -> String {
    let mut chars = text.chars();
    std::iter::from_fn(|| match chars.next()? {
        '\\' => chars.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped }),
        plain => Some(plain),
    })
    .collect()
}

pub(super) fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
