//! The kinds of token.

use crate::symbols::head_of;

/// Where a keyword is in a table of 64. This multiplier gives each its own place.
#[inline(always)]
const fn keyword_place(word: u64) -> usize {
    (word.wrapping_mul(0xd037_cdff_7c24_0d49) >> 58) as usize
}

macro_rules! tokens {
    (keywords: $($keyword:ident $word:literal)*; signs: $($sign:ident $spelling:literal)*;) => {
        /// The kind of a token.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Token {
            $($keyword,)*
            $($sign,)*
            Name,
            Number,
            String,
            /// A byte that starts no token.
            Stray,
            Eof,
        }

        impl Token {
            /// The keyword that is these bytes, or else `Name`.
            #[inline(always)]
            pub fn of_word(word: u64) -> Token {
                static KEYWORDS: [(u64, Token); 64] = {
                    let mut table = [(0, Token::Name); 64];
                    $(
                        assert!(table[keyword_place(head_of($word))].0 == 0);
                        table[keyword_place(head_of($word))] = (head_of($word), Token::$keyword);
                    )*
                    table
                };
                let (keyword, token) = KEYWORDS[keyword_place(word)];
                if keyword == word { token } else { Token::Name }
            }

            /// How messages refer to this kind of token.
            pub fn quoted(self) -> String {
                let spelling: &[u8] = match self {
                    $(Token::$keyword => $word,)*
                    $(Token::$sign => $spelling,)*
                    _ => return format!("<{self:?}>").to_lowercase(),
                };
                format!("'{}'", String::from_utf8_lossy(spelling))
            }
        }
    };
}

tokens! {
    keywords:
    And b"and" Break b"break" Do b"do" Else b"else" Elseif b"elseif" End b"end" False b"false"
    For b"for" Function b"function" Goto b"goto" If b"if" In b"in" Local b"local" Nil b"nil"
    Not b"not" Or b"or" Repeat b"repeat" Return b"return" Then b"then" True b"true"
    Until b"until" While b"while";
    signs:
    Plus b"+" Minus b"-" Star b"*" Slash b"/" DoubleSlash b"//" Percent b"%" Caret b"^" Hash b"#"
    Ampersand b"&" Tilde b"~" Bar b"|" ShiftLeft b"<<" ShiftRight b">>" Equal b"==" NotEqual b"~="
    Less b"<" LessEqual b"<=" Greater b">" GreaterEqual b">=" Assign b"=" OpenParen b"("
    CloseParen b")" OpenBrace b"{" CloseBrace b"}" OpenBracket b"[" CloseBracket b"]"
    Semicolon b";" Colon b":" DoubleColon b"::" Comma b"," Dot b"." DoubleDot b".." Ellipsis b"...";
}
