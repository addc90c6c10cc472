//! Expands `{a,b}`, within limits.

const MAX_ALTERNATIVES: usize = 1024;
const MAX_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 32;
const TOO_MANY: &str = "its braces expand to more than 1,024 patterns or 64 KiB";

/// The patterns that `pattern` stands for. As in a shell, braces with no comma are plain text.
pub(super) fn expand(pattern: &str) -> Result<Vec<String>, &'static str> {
    match pattern.len() {
        0 => Err("it is empty"),
        1..=MAX_BYTES => expand_nested(pattern, 0),
        _ => Err("it is longer than 64 KiB"),
    }
}

fn expand_nested(text: &str, depth: usize) -> Result<Vec<String>, &'static str> {
    if depth > MAX_DEPTH {
        return Err("its braces nest more than 32 deep");
    }
    let mut expanded = vec![String::new()];
    let mut done = 0;
    for marks in groups(text) {
        let open = marks[0];
        let close = marks[marks.len() - 1];
        // A group inside one that is already expanded.
        if open < done {
            continue;
        }
        let mut choices = Vec::new();
        for pair in marks.windows(2) {
            choices.extend(expand_nested(&text[pair[0] + 1..pair[1]], depth + 1)?);
            if choices.len() > MAX_ALTERNATIVES {
                return Err(TOO_MANY);
            }
        }
        expanded = product(&expanded, &text[done..open], &choices)?;
        done = close + 1;
    }
    product(&expanded, &text[done..], &[String::new()])
}

/// For each group, from the left: the positions of its `{`, its own commas and its `}`.
fn groups(text: &str) -> Vec<Vec<usize>> {
    let mut open = Vec::<Vec<usize>>::new();
    let mut closed = Vec::new();
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, open.last_mut()) {
            (b'\\', _) => {
                // The next byte is escaped.
                bytes.next();
            }
            (b'{', _) => open.push(vec![at]),
            (b',', Some(marks)) => marks.push(at),
            (b'}', Some(marks)) => {
                marks.push(at);
                // Braces with no comma between them are not a group.
                if let Some(group) = open.pop()
                    && group.len() > 2
                {
                    closed.push(group);
                }
            }
            _ => {}
        }
    }
    closed.sort_unstable();
    closed
}

/// Joins each of `heads` to each of `tails`, with `middle` between them.
fn product(heads: &[String], middle: &str, tails: &[String]) -> Result<Vec<String>, &'static str> {
    let mut all = Vec::new();
    let mut bytes = 0;
    for (head, tail) in heads.iter().flat_map(|head| tails.iter().map(move |tail| (head, tail))) {
        bytes += head.len() + middle.len() + tail.len();
        if all.len() == MAX_ALTERNATIVES || bytes > MAX_BYTES {
            return Err(TOO_MANY);
        }
        all.push([head, middle, tail].concat());
    }
    Ok(all)
}
