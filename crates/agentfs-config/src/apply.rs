//! Passing optional settings to a builder.

pub(crate) trait Apply: Sized {
    /// Calls `set` with each of `values`, which is mostly an `Option`.
    fn apply<T>(self, values: impl IntoIterator<Item = T>, set: impl Fn(Self, T) -> Self) -> Self {
        values.into_iter().fold(self, set)
    }
}

impl<B> Apply for B {}
