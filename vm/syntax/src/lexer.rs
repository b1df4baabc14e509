//! Splits source into tokens.
//!
//! Invariant: `line` is the line of the byte at `at`, where any of `\n`, `\r`, `\r\n` and `\n\r`
//! ends a line.

use std::borrow::Cow;

use crate::SyntaxError;
use crate::ast::Literal;
use crate::number::{is_space, parse_number};
use crate::symbols::{Symbols, head_of};
use crate::token::Token;

/// The error is boxed to keep the results of the parser's recursion small.
pub type Result<T> = std::result::Result<T, Box<SyntaxError>>;

/// One occurrence of a token.
#[derive(Clone, Copy)]
pub struct Lexeme {
    pub token: Token,
    /// The value of a number, or the text of a name or string. Other tokens leave it as it was.
    pub value: Literal,
    pub start: u32,
    pub end: u32,
}

pub struct Lexer<'a> {
    source: &'a [u8],
    at: usize,
    pub line: u32,
    /// The token that was read last.
    pub current: Lexeme,
    pub symbols: Symbols<'a>,
}

/// An error at the token that starts at `offset`, in a source that has no lexical errors.
pub fn error_at_offset(source: &[u8], offset: u32, message: &str) -> Box<SyntaxError> {
    let mut lexer = Lexer::new(source);
    loop {
        match lexer.scan() {
            Ok(()) if lexer.current.start < offset => {}
            Ok(()) => return lexer.error_near(message, lexer.current),
            Err(error) => return error,
        }
    }
}

#[inline]
fn is_name_byte(byte: u8) -> bool {
    static IS_NAME_BYTE: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_';
            byte += 1;
        }
        table
    };
    IS_NAME_BYTE[usize::from(byte)]
}

/// A word that has `byte` in each of its bytes.
const fn each(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// How many of the bytes of `word`, from the first on, may be part of a name. Testing all at once
/// saves the branch that a loop would mispredict at the end of every name.
#[inline(always)]
fn name_bytes_in(word: u64) -> usize {
    let ascii = word & each(0x7f);
    // The highest bit of each byte tells.
    let within =
        |word: u64, first: u8, last: u8| (word + each(0x80 - first)) & !(word + each(0x7f - last));
    let letters = within(ascii | each(0x20), b'a', b'z');
    let fitting = (letters | within(ascii, b'0', b'9') | within(ascii, b'_', b'_')) & !word;
    (!fitting & each(0x80)).trailing_zeros() as usize / 8
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a [u8]) -> Self {
        Lexer::at(source, 0, 1, 0)
    }

    /// One that starts at an offset, which is on `line`, and expects so many symbols.
    pub fn at(source: &'a [u8], at: usize, line: u32, symbols: usize) -> Self {
        let current = Lexeme { token: Token::Eof, value: Literal::Nil, start: 0, end: 0 };
        Lexer { source, at, line, current, symbols: Symbols::with_capacity(symbols) }
    }

    pub fn error(&self, message: impl Into<Vec<u8>>) -> Box<SyntaxError> {
        Box::new(SyntaxError { line: self.line, message: message.into() })
    }

    #[cold]
    pub fn error_near(&self, message: &str, lexeme: Lexeme) -> Box<SyntaxError> {
        let text = &self.source[lexeme.start as usize..lexeme.end as usize];
        match (lexeme.token, lexeme.value, text) {
            (Token::Eof, ..) => self.error_at_eof(message),
            (Token::Stray, _, [0]) => self.error(message),
            (Token::Stray, _, [byte]) if !byte.is_ascii_graphic() => {
                self.error(format!("{message} near '<\\{byte}>'"))
            }
            (Token::String, Literal::Str(content), _) => {
                let equals = text[1..].iter().take_while(|&&byte| byte == b'=').count();
                let width = if text[0] == b'[' { equals + 2 } else { 1 };
                let (open, close) = (&text[..width], &text[text.len() - width..]);
                self.error_quoting(message, &[open, self.symbols.text(content), close].concat())
            }
            _ => self.error_quoting(message, text),
        }
    }

    fn error_at_eof(&self, message: &str) -> Box<SyntaxError> {
        self.error(format!("{message} near <eof>"))
    }

    /// As in the reference, a zero byte ends the quotation.
    #[cold]
    fn error_quoting(&self, message: &str, text: &[u8]) -> Box<SyntaxError> {
        let end = text.iter().position(|&byte| byte == 0).unwrap_or(text.len());
        self.error([message.as_bytes(), b" near '", &text[..end], b"'"].concat())
    }

    fn peek(&self) -> Option<u8> {
        self.source.get(self.at).copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.source[self.at..];
        let length = rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn eat_newline(&mut self) -> bool {
        self.at += match self.source[self.at..] {
            [b'\n', b'\r', ..] | [b'\r', b'\n', ..] => 2,
            [b'\n' | b'\r', ..] => 1,
            _ => return false,
        };
        self.line += 1;
        true
    }

    /// Indentation goes eight spaces at a time.
    #[inline(never)]
    fn skip_spaces(&mut self) {
        loop {
            let others = head_of(&self.source[self.at..]) ^ each(b' ');
            self.at += others.trailing_zeros() as usize / 8;
            match self.peek() {
                Some(b'\n' | b'\r') => _ = self.eat_newline(),
                Some(byte) if is_space(byte) => self.at += 1,
                _ => return,
            }
        }
    }

    #[inline(never)]
    fn skip_comment(&mut self) -> Result<()> {
        self.at += 2;
        if let Some(level) = self.long_bracket() {
            self.long_text(level, "comment")?;
        } else {
            let rest = &self.source[self.at..];
            self.at += memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        }
        Ok(())
    }

    /// Reads the next token into `current`.
    #[inline(always)]
    pub fn scan(&mut self) -> Result<()> {
        self.eat(b' ');
        self.current.token = loop {
            self.current.start = self.at as u32;
            let Some(first) = self.peek() else { break Token::Eof };
            let second = || self.source.get(self.at + 1);
            match first {
                b'a'..=b'z' | b'A'..=b'Z' | b'_' => break self.word(),
                b' ' | b'\t'..=b'\r' => self.skip_spaces(),
                b'-' if second() == Some(&b'-') => self.skip_comment()?,
                b'0'..=b'9' => break self.number()?,
                b'.' if second().is_some_and(u8::is_ascii_digit) => break self.number()?,
                b'"' | b'\'' => break self.string(first)?,
                b'[' if matches!(second(), Some(b'[' | b'=')) => break self.string(first)?,
                _ => break self.sign(first),
            }
        };
        self.current.end = self.at as u32;
        Ok(())
    }

    #[inline(always)]
    fn word(&mut self) -> Token {
        let rest = &self.source[self.at..];
        let head = head_of(rest);
        let mut len = name_bytes_in(head);
        let head = head & u64::MAX >> (64 - 8 * len);
        while len.is_multiple_of(8)
            && let more @ 1.. = name_bytes_in(head_of(&rest[len..]))
        {
            len += more;
        }
        self.at += len;
        let token = if len <= 8 { Token::of_word(head) } else { Token::Name };
        if token == Token::Name {
            self.current.value = Literal::Str(self.symbols.intern_name(head, &rest[..len]));
        }
        token
    }

    #[inline(never)]
    fn number(&mut self) -> Result<Token> {
        self.current.value = self.numeral()?;
        Ok(Token::Number)
    }

    #[inline(never)]
    fn string(&mut self, opener: u8) -> Result<Token> {
        let text = if opener == b'[' { self.long_string()? } else { self.quoted_string(opener)? };
        self.current.value = Literal::Str(self.symbols.intern(text));
        Ok(Token::String)
    }

    #[inline(always)]
    fn sign(&mut self, first: u8) -> Token {
        self.at += 1;
        match first {
            b'+' => Token::Plus,
            b'-' => Token::Minus,
            b'*' => Token::Star,
            b'/' if self.eat(b'/') => Token::DoubleSlash,
            b'/' => Token::Slash,
            b'%' => Token::Percent,
            b'^' => Token::Caret,
            b'#' => Token::Hash,
            b'&' => Token::Ampersand,
            b'~' if self.eat(b'=') => Token::NotEqual,
            b'~' => Token::Tilde,
            b'|' => Token::Bar,
            b'<' if self.eat(b'<') => Token::ShiftLeft,
            b'<' if self.eat(b'=') => Token::LessEqual,
            b'<' => Token::Less,
            b'>' if self.eat(b'>') => Token::ShiftRight,
            b'>' if self.eat(b'=') => Token::GreaterEqual,
            b'>' => Token::Greater,
            b'=' if self.eat(b'=') => Token::Equal,
            b'=' => Token::Assign,
            b'(' => Token::OpenParen,
            b')' => Token::CloseParen,
            b'{' => Token::OpenBrace,
            b'}' => Token::CloseBrace,
            b'[' => Token::OpenBracket,
            b']' => Token::CloseBracket,
            b';' => Token::Semicolon,
            b':' if self.eat(b':') => Token::DoubleColon,
            b':' => Token::Colon,
            b',' => Token::Comma,
            b'.' if !self.eat(b'.') => Token::Dot,
            b'.' if !self.eat(b'.') => Token::DoubleDot,
            b'.' => Token::Ellipsis,
            _ => Token::Stray,
        }
    }

    /// Takes all that looks like part of a numeral, so that `3x` is an error and not two tokens.
    fn numeral(&mut self) -> Result<Literal> {
        let start = self.at;
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        if digits.len() <= 18 && self.peek().is_none_or(|next| !is_name_byte(next) && next != b'.')
        {
            let value = digits.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
            return Ok(Literal::Int(value));
        }
        self.at = start;
        self.eat(b'.');
        let is_hex = self.eat(b'0') && (self.eat(b'x') || self.eat(b'X'));
        let exponent = if is_hex { b'p' } else { b'e' };
        while let Some(byte) = self.peek().filter(|&byte| is_name_byte(byte) || byte == b'.') {
            self.at += 1;
            if byte.to_ascii_lowercase() == exponent {
                self.at += usize::from(matches!(self.peek(), Some(b'+' | b'-')));
            } else if !byte.is_ascii_hexdigit() && byte != b'.' {
                break;
            }
        }
        let text = &self.source[start..self.at];
        let number = parse_number(text);
        number.map(Literal::from).ok_or_else(|| self.error_quoting("malformed number", text))
    }

    /// Reads an opening long bracket, and gives its number of `=`. On failure it has read the part
    /// that matched.
    fn long_bracket(&mut self) -> Option<usize> {
        let level = self.eat(b'[').then(|| self.take_while(|byte| byte == b'=').len())?;
        self.eat(b'[').then_some(level)
    }

    /// Reads up to and over the closing long bracket, and gives the source before it.
    fn long_text(&mut self, level: usize, what: &str) -> Result<&'a [u8]> {
        let first_line = self.line;
        self.eat_newline();
        let start = self.at;
        loop {
            let rest = &self.source[self.at..];
            self.at += memchr::memchr3(b']', b'\n', b'\r', rest).unwrap_or(rest.len());
            let end = self.at;
            if self.eat(b']') {
                if self.take_while(|byte| byte == b'=').len() == level && self.eat(b']') {
                    return Ok(&self.source[start..end]);
                }
            } else if !self.eat_newline() {
                let message = format!("unfinished long {what} (starting at line {first_line})");
                return Err(self.error_at_eof(&message));
            }
        }
    }

    #[inline(never)]
    fn long_string(&mut self) -> Result<Cow<'a, [u8]>> {
        let start = self.at;
        let Some(level) = self.long_bracket() else {
            let text = &self.source[start..self.at];
            return Err(self.error_quoting("invalid long string delimiter", text));
        };
        let raw = self.long_text(level, "string")?;
        if !raw.contains(&b'\r') {
            return Ok(raw.into());
        }
        let mut lines = Lexer::new(raw);
        let mut text = Vec::with_capacity(raw.len());
        loop {
            text.extend_from_slice(lines.take_while(|byte| !matches!(byte, b'\n' | b'\r')));
            if !lines.eat_newline() {
                return Ok(text.into());
            }
            text.push(b'\n');
        }
    }

    fn quoted_string(&mut self, quote: u8) -> Result<Cow<'a, [u8]>> {
        let is_plain = |byte| byte != quote && !matches!(byte, b'\\' | b'\n' | b'\r');
        self.at += 1;
        let plain = self.take_while(is_plain);
        if self.eat(quote) {
            return Ok(plain.into());
        }
        let mut text = plain.to_vec();
        while self.eat(b'\\') {
            let backslash = self.at - 1;
            if let Err(message) = self.escape(&mut text) {
                let end = self.source.len().min(self.at + 1);
                let seen = [&[quote], &text[..], &self.source[backslash..end]].concat();
                return Err(self.error_quoting(message, &seen));
            }
            text.extend_from_slice(self.take_while(is_plain));
        }
        if self.eat(quote) {
            Ok(text.into())
        } else if self.peek().is_none() {
            Err(self.error_at_eof("unfinished string"))
        } else {
            Err(self.error_quoting("unfinished string", &[&[quote], &text[..]].concat()))
        }
    }

    /// Decodes what follows a backslash. On failure it stops at the offending byte.
    fn escape(&mut self, text: &mut Vec<u8>) -> std::result::Result<(), &'static str> {
        const NOT_HEX: &str = "hexadecimal digit expected";
        if self.eat_newline() {
            text.push(b'\n');
        } else if self.eat(b'z') {
            self.skip_spaces();
        } else if self.eat(b'x') {
            let high = self.digit(16).ok_or(NOT_HEX)?;
            text.push((high * 16 + self.digit(16).ok_or(NOT_HEX)?) as u8);
        } else if self.eat(b'u') {
            if !self.eat(b'{') {
                return Err("missing '{'");
            }
            let mut code = self.digit(16).ok_or(NOT_HEX)?;
            while let Some(digit) = self.digit(16) {
                if code >> 27 != 0 {
                    self.at -= 1;
                    return Err("UTF-8 value too large");
                }
                code = code * 16 + digit;
            }
            if !self.eat(b'}') {
                return Err("missing '}'");
            }
            push_utf8(text, code);
        } else if let Some(first) = self.digit(10) {
            let code =
                (0..2).map_while(|_| self.digit(10)).fold(first, |code, digit| code * 10 + digit);
            text.push(u8::try_from(code).map_err(|_| "decimal escape too large")?);
        } else if let Some(letter) = self.peek() {
            text.push(match letter {
                b'a' => 7,
                b'b' => 8,
                b't' => b'\t',
                b'n' => b'\n',
                b'v' => 11,
                b'f' => 12,
                b'r' => b'\r',
                b'\\' | b'"' | b'\'' => letter,
                _ => return Err("invalid escape sequence"),
            });
            self.at += 1;
        }
        Ok(())
    }

    fn digit(&mut self, radix: u32) -> Option<u32> {
        let digit = char::from(self.peek()?).to_digit(radix)?;
        self.at += 1;
        Some(digit)
    }
}

/// Appends `code` in the original UTF-8, which has surrogates and reaches 2^31 in six bytes.
fn push_utf8(text: &mut Vec<u8>, code: u32) {
    if code < 0x80 {
        return text.push(code as u8);
    }
    let trailing = (code.ilog2() - 1) / 5;
    text.push(!(0x7f >> trailing) | (code >> (6 * trailing)) as u8);
    text.extend((0..trailing).rev().map(|index| 0x80 | (code >> (6 * index)) as u8 & 0x3f));
}
