//! One segment of a pattern: text, `*`, `?` and `[…]`.

use std::{
    fmt::{self, Write},
    ops::RangeInclusive,
    str::Chars,
};

#[derive(Debug, Clone)]
pub(super) struct Name(Vec<Token>);

#[derive(Debug, Clone, PartialEq)]
enum Token {
    Text(String),
    Star,
    AnyChar,
    Class { negated: bool, ranges: Vec<RangeInclusive<char>> },
}

impl Name {
    /// Any text parses: a backslash escapes, and a `[` that is never closed is itself.
    pub(super) fn parse(text: &str) -> Self {
        let mut tokens = Vec::new();
        let mut chars = text.chars();
        // After one `[` fails to close, so would every later one.
        let mut classes_close = true;
        while let Some(c) = chars.next() {
            if c == '[' && classes_close {
                if let Some((class, rest)) = parse_class(chars.clone()) {
                    tokens.push(class);
                    chars = rest;
                    continue;
                }
                classes_close = false;
            }
            let literal = if c == '\\' { chars.next().unwrap_or(c) } else { c };
            match (c, tokens.last_mut()) {
                ('*', Some(Token::Star)) => {}
                ('*', _) => tokens.push(Token::Star),
                ('?', _) => tokens.push(Token::AnyChar),
                (_, Some(Token::Text(text))) => text.push(literal),
                _ => tokens.push(Token::Text(literal.into())),
            }
        }
        Self(tokens)
    }

    pub(super) fn matches(&self, name: &str, dots: bool) -> bool {
        if !dots && name.starts_with('.') && !matches!(self.0.first(), Some(Token::Text(_))) {
            return false;
        }
        let mut tokens = &self.0[..];
        let mut rest = name;
        // Only the last `*` ever needs to take more, which keeps this from being exponential.
        let mut retry = None;
        loop {
            match tokens {
                [Token::Star] => return true,
                [Token::Star, Token::Text(suffix)] => return rest.ends_with(suffix.as_str()),
                [Token::Star, after @ ..] => {
                    tokens = after;
                    retry = Some((after, rest.chars()));
                }
                [] if rest.is_empty() => return true,
                [token, after @ ..] if let Some(left) = token.strip(rest) => {
                    tokens = after;
                    rest = left;
                }
                _ => {
                    let Some((after, chars)) = &mut retry else { return false };
                    if chars.next().is_none() {
                        return false;
                    }
                    tokens = *after;
                    rest = chars.as_str();
                }
            }
        }
    }

    pub(super) fn is_star(&self) -> bool {
        self.0 == [Token::Star]
    }

    pub(super) fn as_literal(&self) -> Option<&str> {
        match &self.0[..] {
            [Token::Text(text)] => Some(text.as_str()),
            _ => None,
        }
    }

    pub(super) fn longest_literal(&self) -> Option<&str> {
        let texts = self.0.iter().filter_map(|token| match token {
            Token::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.max_by_key(|text| text.len())
    }
}

impl Token {
    /// What is left of `text` once this token has matched its start.
    fn strip<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self {
            Self::Text(own) => text.strip_prefix(own.as_str()),
            Self::Star => Some(text),
            Self::AnyChar => text.strip_prefix(|_| true),
            Self::Class { negated, ranges } => {
                text.strip_prefix(|c| ranges.iter().any(|range| range.contains(&c)) != *negated)
            }
        }
    }
}

/// Parses what follows a `[`.
fn parse_class(mut chars: Chars<'_>) -> Option<(Token, Chars<'_>)> {
    fn member(chars: &mut Chars<'_>) -> Option<char> {
        chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) })
    }
    let negated = chars.as_str().starts_with(['!', '^']);
    if negated {
        chars.next();
    }
    let mut ranges = Vec::new();
    while ranges.is_empty() || !chars.as_str().starts_with(']') {
        let low = member(&mut chars)?;
        let high = match chars.as_str().strip_prefix('-') {
            Some(rest) if !rest.starts_with(']') => {
                chars = rest.chars();
                member(&mut chars)?
            }
            _ => low,
        };
        ranges.push(low..=high);
    }
    chars.next();
    Some((Token::Class { negated, ranges }, chars))
}

/// Writes a pattern that parses to this one, inside braces too.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = |f: &mut fmt::Formatter<'_>, c: char| {
            if c.is_ascii_punctuation() { write!(f, "\\{c}") } else { f.write_char(c) }
        };
        self.0.iter().try_for_each(|token| match token {
            Token::Text(text) => text.chars().try_for_each(|c| escaped(f, c)),
            Token::Star => f.write_char('*'),
            Token::AnyChar => f.write_char('?'),
            Token::Class { negated, ranges } => {
                f.write_str(if *negated { "[!" } else { "[" })?;
                for range in ranges {
                    escaped(f, *range.start())?;
                    f.write_char('-')?;
                    escaped(f, *range.end())?;
                }
                f.write_char(']')
            }
        })
    }
}
