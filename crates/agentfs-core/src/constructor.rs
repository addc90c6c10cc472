/// Gives a struct its `new`, which takes the fields in brackets and gives those after them their
/// defaults. A list of names alone is for structs that are `Default`.
macro_rules! constructor {
    ($($name:ident),*) => {$(
        impl $name {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }
        }
    )*};
    ($name:ident($($given:ident: $type:ty),*) $(, $rest:ident)*) => {
        impl $name {
            /// One with these fields, and the default for any other.
            pub fn new($($given: $type),*) -> Self {
                Self { $($given: $given.into(),)* $($rest: Default::default(),)* }
            }
        }
    };
}
