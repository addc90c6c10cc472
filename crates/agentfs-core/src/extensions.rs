use std::{any::Any, fmt::Debug, sync::Arc};

/// At most one value of each type, for what some layers tell each other and the protocol need not
/// know. Whoever does not know a type passes it on. It is cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct Extensions(Arc<[Arc<dyn Extension>]>);

trait Extension: Any + Debug + Send + Sync {
    fn is_in(&self, extensions: &Extensions) -> bool;
}

impl<T: Any + Debug + PartialEq + Send + Sync> Extension for T {
    fn is_in(&self, extensions: &Extensions) -> bool {
        extensions.get() == Some(self)
    }
}

impl Extensions {
    /// The value of this type.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().find_map(|value| (&**value as &dyn Any).downcast_ref())
    }

    /// Replaces the value of this type. `None` takes it away.
    pub fn set<T: Any + Debug + PartialEq + Send + Sync>(&mut self, value: Option<T>) {
        if value.is_some() || self.get::<T>().is_some() {
            let others = self.0.iter().filter(|other| !(&***other as &dyn Any).is::<T>());
            self.0 = others.cloned().chain(value.map(|value| Arc::new(value) as _)).collect();
        }
    }
}

impl PartialEq for Extensions {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.0.iter().all(|value| (**value).is_in(other))
    }
}

impl Eq for Extensions {}
