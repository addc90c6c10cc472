//! A regex search of one line that can be stopped half way.
//!
//! The engines of the `regex` crate cannot be, and at worst take the line's length times the
//! pattern's size: half a minute for `a[ab]{3000}[^ab]{2}` on a megabyte. This is the textbook
//! simulation of the same automaton. It has the same worst case and no fast one, so it is kept for
//! the lines on which that product is large.

use std::io;

use regex_automata::{
    nfa::thompson::{self, NFA, State},
    util::primitives::StateID,
};
use regex_syntax::hir::Hir;

use crate::Cancel;

/// How many steps are taken between two looks at the clock.
const STEPS_PER_CHECK: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct SlowRegex(NFA);

/// A match in the making: the state that it has reached, and where it began.
#[derive(Clone, Copy)]
struct Attempt {
    state: StateID,
    start: usize,
}

impl SlowRegex {
    pub(crate) fn new(pattern: &Hir) -> Option<Self> {
        let config = NFA::config().utf8(false).which_captures(thompson::WhichCaptures::None);
        NFA::compiler().configure(config).build_from_hir(pattern).ok().map(Self)
    }

    /// Where the leftmost match in `line` starts.
    pub(crate) fn find(&self, line: &[u8], cancel: &Cancel) -> io::Result<Option<usize>> {
        // Attempts are kept in the order of their starts. Of two that reach one state at one
        // position, the later has nothing to add, and `reached_at` drops it.
        let mut current = Vec::new();
        let mut next = Vec::new();
        let mut reached_at = vec![usize::MAX; self.0.states().len()];
        let mut pending = Vec::new();
        let mut leftmost = None;
        let mut steps = 0;

        for at in 0..=line.len() {
            match leftmost {
                None => current.push(Attempt { state: self.0.start_anchored(), start: at }),
                Some(_) if current.is_empty() => break,
                Some(_) => {}
            }
            for Attempt { state, start } in current.drain(..) {
                if leftmost.is_some_and(|leftmost| start >= leftmost) {
                    break;
                }
                pending.push(state);
                while let Some(id) = pending.pop() {
                    steps += 1;
                    if reached_at[id] == at {
                        continue;
                    }
                    reached_at[id] = at;
                    if matches!(self.0.state(id), State::Match { .. }) {
                        leftmost = Some(start);
                    }
                    if let Some(state) = self.step(id, line, at, &mut pending) {
                        next.push(Attempt { state, start });
                    }
                }
            }
            std::mem::swap(&mut current, &mut next);
            if steps >= STEPS_PER_CHECK {
                steps = 0;
                cancel.check()?;
            }
        }
        Ok(leftmost)
    }

    /// The state that the byte at `at` leads to. Those that need no byte are added to `pending`.
    fn step(
        &self,
        id: StateID,
        line: &[u8],
        at: usize,
        pending: &mut Vec<StateID>,
    ) -> Option<StateID> {
        match self.0.state(id) {
            State::ByteRange { trans } => return trans.matches(line, at).then_some(trans.next),
            State::Sparse(transitions) => return transitions.matches(line, at),
            State::Dense(transitions) => return transitions.matches(line, at),
            State::Look { look, next } if self.0.look_matcher().matches(*look, line, at) => {
                pending.push(*next);
            }
            State::Union { alternates } => pending.extend(alternates),
            State::BinaryUnion { alt1, alt2 } => pending.extend([alt1, alt2]),
            State::Capture { next, .. } => pending.push(*next),
            State::Look { .. } | State::Fail | State::Match { .. } => {}
        }
        None
    }
}
