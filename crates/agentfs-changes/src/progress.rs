use std::{fmt, sync::Arc};

/// Hears how far long work has come. The default hears nothing.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<dyn Fn(u64, u64) + Send + Sync>>);

impl Progress {
    /// `listen` is given how many paths are done, and how many there are. It starts again from
    /// zero for each pass over them.
    pub fn new(listen: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listen)))
    }

    /// Says that `done` paths of `all` are done.
    pub fn tell(&self, done: usize, all: usize) {
        if let Some(listen) = &self.0 {
            listen(done as u64, all as u64);
        }
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}
